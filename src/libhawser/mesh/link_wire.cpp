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
    if (const std::optional<NodeTag> shown = decode_node_tag(channel_->peer_tag());
        came_up() && shown != expected_) {
        return tag_error(shown, expected_, channel_->site(Step::handshake));
    }
    return write_failure_ ? write_failure_ : channel_->failure();
}

// The session may free its bytes as soon as the peer confirms them, so a send that has to wait needs a copy.
void LinkWire::write(Bytes message) {
    const Result<> written = or_out_of_memory(Step::send, [&]() -> Result<> {
        if (!sending_.ready()) {
            return channel_->post(message);
        }
        if (channel_->try_post(message)) {
            copy_ = {};
            return {};
        }
        copy_ = copy_message(message);
        sending_ = channel_->send(copy_.bytes(), forever);
        return sending_.ready() ? sending_.wait() : Result<>{};
    });
    if (!written && !channel_->failure()) {
        write_failure_ = written.error();
        channel_->on_progress();
    }
}

bool LinkWire::take_back() {
    if (sending_.ready()) {
        return false;
    }
    sending_.cancel();
    return !sending_.wait();
}

std::optional<Message> LinkWire::read() {
    return channel_->has_message() ? std::optional{channel_->take_message()} : std::nullopt;
}

bool LinkWire::is_busy_dial(Clock::time_point now) const {
    return now - made_at_ < time_to_get_buffers || channel_->stats().pinned_bytes != 0;
}

}  // namespace hawser::detail
