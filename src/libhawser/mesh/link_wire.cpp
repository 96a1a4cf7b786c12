#include "libhawser/mesh/link_wire.hpp"

namespace hawser::detail {
namespace {

Error tag_error(const std::optional<NodeTag>& shown, const NodeTag& expected, const Site& site) {
    if (!shown) {
        return make_error(std::errc::wrong_protocol_type, site, "the peer is not a node of a mesh",
                          "check the port");
    }
    if (shown->version != expected.version) {
        return format_error(std::errc::protocol_not_supported, site, "upgrade the older of the two",
                            "the peer speaks version %u of the mesh's format, and this end version %u",
                            shown->version, expected.version);
    }
    const char* const fix = "give both the same list of nodes";
    return shown->node != expected.node
               ? format_error(std::errc::protocol_error, site, fix,
                              "the peer says it is node %u, not node %u", shown->node, expected.node)
               : format_error(std::errc::protocol_error, site, fix,
                              "node %u has another address in its own list", shown->node);
}

}  // namespace

LinkWire::LinkWire(std::shared_ptr<MessageChannel> channel, const NodeTag& expected, Job& on_change)
    : channel_(std::move(channel)), expected_(expected) {
    channel_->on_progress = [&on_change] { on_change.schedule(); };
}

std::optional<Error> LinkWire::failure() const {
    const Link& link = channel_->link();
    if (const std::optional<NodeTag> shown = decode_node_tag(link.peer().tag);
        came_up() && shown != expected_) {
        return tag_error(shown, expected_, link.site(Step::handshake));
    }
    return link.ended() ? std::optional{link.failure()} : std::nullopt;
}

bool LinkWire::has_room() const {
    return !channel_->link().ended() && channel_->writer().idle();
}

void LinkWire::write(Bytes message) {
    if (const Result<> posted = channel_->writer().post_past_limits(message); !posted) {
        channel_->link().end(posted.error(), Goodbye::resources);
    }
}

std::optional<Message> LinkWire::read() {
    return channel_->has_message() ? std::optional{channel_->take_message()} : std::nullopt;
}

void LinkWire::close() {
    channel_->link().pump();  // in case the loop is never driven again
    channel_->start_closing();
}

}  // namespace hawser::detail
