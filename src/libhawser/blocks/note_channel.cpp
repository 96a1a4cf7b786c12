#include "libhawser/blocks/note_channel.hpp"

namespace hawser::detail {
namespace {

LinkSettings for_notes(LinkSettings settings) {
    settings.max_message = longest_note;
    settings.direct_threshold = SIZE_MAX;
    return settings;
}

}  // namespace

NoteChannel::NoteChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings)
    : MessageChannel(reactor, for_notes(settings), LinkKind::blocks) {}

void NoteChannel::tell(const Note& what) noexcept {
    const Result<> sent = or_out_of_memory(Step::send, [&] {
        encode_note(what, scratch_);
        return writer_.post_past_limits(scratch_);
    });
    if (sent) {
        link_.pump();
    } else if (sent.error() != std::errc::broken_pipe) {
        link_.end(sent.error(), Goodbye::resources);
    }
}

Result<> NoteChannel::send_control(std::string_view key, std::string_view value) noexcept {
    if (key.size() > longest_key || value.size() > longest_value) {
        return make_error(std::errc::message_size, link_.site(Step::send),
                          "a control message's key may have 255 bytes, and its value 4096");
    }
    return or_out_of_memory(Step::send, [&] {
        encode_note(note::Control{key, value}, scratch_);
        return writer_.post(scratch_);
    });
}

bool NoteChannel::read_notes(WaitQueue<ControlMessage>* controls, unsigned peer,
                             Callback<Violation(const Note&)> handle) noexcept {
    const auto has_room = [&] { return controls == nullptr || controls->unclaimed() < most_unread_controls; };
    try {
        while (!unreadable_ && (has_room() || link_.ended()) && has_message()) {
            const Message message = take_message();
            const std::optional<Note> read = decode_note(message.bytes());
            const auto* control = read ? std::get_if<note::Control>(&*read) : nullptr;
            if (control != nullptr && controls != nullptr) {
                controls->put(ControlMessage{peer, std::string{control->key}, std::string{control->value}});
            } else if (const Violation violation = read ? handle(*read) : "a malformed note") {
                unreadable_ = true;
                link_.break_for_violation(violation);
            }
        }
    } catch (const std::bad_alloc&) {
        unreadable_ = true;
        link_.end(Error{std::errc::not_enough_memory, Step::receive}, Goodbye::resources);
    }
    return link_.ended();
}

}  // namespace hawser::detail
