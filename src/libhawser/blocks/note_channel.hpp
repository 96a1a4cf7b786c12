// A link of a block transfer, at either end.
#pragma once

#include <hawser/blocks.hpp>

#include "libhawser/blocks/block_notes.hpp"
#include "libhawser/loop/wait_queue.hpp"
#include "libhawser/messages/message_channel.hpp"

namespace hawser::detail {

class NoteChannel final : public MessageChannel {
public:
    // With this many control messages unread, links are read no further, which slows their peers.
    static constexpr size_t most_unread_controls = 1024;

    NoteChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings);

    // Sends at once. A link that can't take the note is broken.
    void tell(const Note& what) noexcept;

    Result<> send_control(std::string_view key, std::string_view value) noexcept;

    // Puts control messages in `controls` and gives other notes to handle(), which returns what is wrong
    // with them. Returns whether the link has ended and has nothing more to give.
    bool read_notes(WaitQueue<ControlMessage>* controls, unsigned peer,
                    Callback<Violation(const Note&)> handle) noexcept;

private:
    std::vector<std::byte> scratch_;
    bool unreadable_ = false;
};

}  // namespace hawser::detail
