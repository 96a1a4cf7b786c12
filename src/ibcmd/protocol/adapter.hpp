// What the CM knows of its device, and how a path becomes an address on one of its ports.
#pragma once

#include <rdma/ib_user_sa.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "ibcmd/protocol/message.hpp"

namespace hawser::ibcmd {

using Path = ib_user_path_rec;

// Where a MAD goes, or where it came from.
struct MadAddress {
    uint8_t port;
    uint16_t pkey_index;
    uint16_t remote_lid;
    uint8_t sl;
    uint8_t path_bits;
    bool global;  // the rest counts only if this is set
    Gid remote_gid;
    uint8_t gid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint32_t flow_label;
};

struct PortGid {
    Gid gid;
    uint8_t index;
    bool routable;  // RoCE v2
};

// Stands for a GID that the port no longer has. The kernel refuses to send from it.
constexpr uint8_t missing_gid_index = 255;

struct QpRoute {
    MadAddress address;
    uint8_t rate;
    uint8_t timeout;
    std::optional<PortGid> source;  // as it was when the route was made
};

struct AdapterPort {
    uint8_t number;
    bool roce;
    uint16_t lid;
    uint8_t lmc;
    std::vector<PortGid> gids;
    std::vector<uint16_t> pkeys;
    bool needs_grh = false;  // even on InfiniBand, as a virtual function does
};

struct Adapter {
    [[nodiscard]] const AdapterPort* port(uint8_t number) const;
    [[nodiscard]] bool is_infiniband(uint8_t port_number) const;

    // Nothing, unless one port has both the path's source GID and its partition. Where a GID has
    // several entries, on one port or more, that of `arrival` is preferred.
    [[nodiscard]] std::optional<QpRoute> route(const Path& path, const MadAddress* arrival = nullptr) const;

    // An address that is removed and added again may get another index, and leave its own to a stranger.
    void follow_source_gid(QpRoute& route) const;

    uint64_t guid;
    uint8_t ack_delay;
    std::vector<AdapterPort> ports;
};

constexpr uint16_t permissive_lid = 0xffff;

WirePath to_wire(const Path& path, uint8_t ack_delay);

// As its receiver sees it.
Path from_wire(const WirePath& wire, uint16_t pkey, uint8_t mtu);

}  // namespace hawser::ibcmd
