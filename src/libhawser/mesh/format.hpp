// The mesh's bytes on a link of messages. See docs/mesh.md.
#pragma once

#include <hawser/mesh.hpp>

#include "libhawser/fields.hpp"

namespace hawser::detail {

constexpr uint8_t format_version = 1;

// Who is at one end of a link. It travels in the handshake's tag.
struct NodeTag {
    uint8_t version = format_version;
    NodeId node = 0;
    uint64_t address_hash = 0;

    static NodeTag of(const NodeList& nodes, NodeId node);
    bool operator==(const NodeTag&) const = default;
};

LinkTag encode_node_tag(const NodeTag& tag);
std::optional<NodeTag> decode_node_tag(const LinkTag& tag);

// The first message each way.
struct MeshHello {
    uint64_t incarnation = 0;  // random for each join(), and never 0
    uint64_t known = 0;        // the receiver's incarnation, as last adopted
    uint64_t era = 0;          // how often the sender has started this pair's numbering
    uint64_t links = 0;        // how many links to the receiver it has adopted
    uint32_t queue_size = 0;
    uint32_t max_message = 0;
};

using HelloBytes = std::array<std::byte, 41>;
HelloBytes encode_hello(const MeshHello& hello);
std::optional<MeshHello> decode_hello(Bytes message);

// A link's limit on messages is the mesh's and this much.
constexpr size_t format_allowance = 64;

}  // namespace hawser::detail
