// Whole messages, in order, in both directions. See docs/messages.md.
//
// Memory given to an operation must stay until that operation is ready, and is not touched
// afterwards. A message is delivered whole or not at all.
#pragma once

#include <hawser/link_listener.hpp>

namespace hawser {

namespace detail {
class DraftState;
class LinkAcceptor;
struct MessageBlock;
}  // namespace detail

// It owns its bytes, which are aligned for any type. It may outlive its link and move between threads.
class HAWSER_API Message {
public:
    Message() noexcept = default;
    Message(Message&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    Message& operator=(Message&& other) noexcept;
    ~Message();

    [[nodiscard]] std::byte* data() const noexcept;
    [[nodiscard]] std::size_t size() const noexcept;
    [[nodiscard]] Bytes bytes() const noexcept { return {data(), size()}; }
    [[nodiscard]] std::string_view chars() const noexcept { return bytes().chars(); }

private:
    friend struct detail::Access;
    explicit Message(detail::MessageBlock* block) noexcept : state_(block) {}

    detail::MessageBlock* state_ = nullptr;
};

// A send buffer to fill in place. Destroying it unsent cancels it.
class HAWSER_API Draft {
public:
    Draft() noexcept;
    Draft(Draft&& other) noexcept;
    Draft& operator=(Draft&& other) noexcept;
    ~Draft();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept;
    [[nodiscard]] std::byte* data() const noexcept { return bytes().data(); }
    [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }
    void truncate(std::size_t size) noexcept;  // does nothing if it is that short already

private:
    friend struct detail::Access;
    explicit Draft(detail::DraftState* state) noexcept : state_(state) {}

    detail::DraftState* state_ = nullptr;
};

class MessageListener;

class HAWSER_API Messages : public LinkEnd {
public:
    Messages() noexcept = default;  // a place to move one into; its operations fail with not_connected

    static Operation<Messages> connect(Loop& loop, std::string_view target,
                                       const Until& until = default_connect_time,
                                       const LinkOptions& options = {});
    static Operation<MessageListener> listen(Loop& loop, std::string_view address,
                                             const Until& until = default_connect_time,
                                             const LinkOptions& options = {});

    // For a request from a LinkListener, on any loop. Without options, the link gets the listener's.
    static Operation<Messages> accept(Loop& loop, LinkRequest request,
                                      const Until& until = default_connect_time);
    static Operation<Messages> accept(Loop& loop, LinkRequest request, const Until& until,
                                      const LinkOptions& options);

    // The smaller of the two ends' limits. A longer message fails with message_size.
    [[nodiscard]] std::size_t max_message() const noexcept;

    // Succeeds when the message is on its way. Sends wait in order for room, up to
    // LinkOptions::max_waiting of them; one more fails with no_buffer_space.
    Operation<> send(Bytes message, const Until& until);
    Operation<> send_gathered(std::span<const Bytes> pieces, const Until& until);  // as one message

    // Copies the message and never waits. If the peer has no room, it goes as the loop is driven. Fails
    // with no_buffer_space when max_waiting sends, or 16 MiB of such copies, wait already.
    Result<> post(Bytes message) noexcept;

    [[nodiscard]] Result<Draft> draft(std::size_t size) noexcept;
    Operation<> send_draft(Draft draft, const Until& until);

    // After the last message it fails: with no_message_available if the link was closed, or else
    // with what broke the link.
    Operation<Message> receive(const Until& until);

    // Gets every message that no receive() waits for. An empty callback turns it off.
    void on_message(Callback<void(Message)> callback) noexcept;

    // The same without a copy where that saves time, in place of on_message. The bytes are valid until the
    // callback returns, and may have any alignment.
    void on_message_in_place(Callback<void(Bytes)> callback) noexcept;

    // Between these two calls the callback gets no message. The peer's sends soon wait.
    void pause_messages() noexcept;
    void resume_messages() noexcept;

    // Called once when the link has ended, after on_message has had the last message. The result is
    // a success if either end closed it.
    void on_disconnect(Callback<void(Result<>)> callback) noexcept;

private:
    friend struct detail::Access;
    explicit Messages(std::shared_ptr<detail::Channel> made) noexcept : LinkEnd(std::move(made)) {}
};

// Shakes hands with peers whenever the loop is driven, and holds their links up to the backlog.
class HAWSER_API MessageListener {
public:
    MessageListener() noexcept;
    MessageListener(MessageListener&& other) noexcept;
    MessageListener& operator=(MessageListener&& other) noexcept;
    ~MessageListener();

    [[nodiscard]] Address local_address() const noexcept;  // shows the port chosen for ":0"
    Operation<Messages> accept(const Until& until);

    // Gets every link that no accept() waits for. An empty callback turns it off.
    void on_connect(Callback<void(Messages)> callback) noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit MessageListener(std::shared_ptr<detail::LinkAcceptor> listener) noexcept;

    std::shared_ptr<detail::LinkAcceptor> state_;
};

}  // namespace hawser
