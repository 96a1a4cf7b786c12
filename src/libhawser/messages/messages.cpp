#include <hawser/messages.hpp>

#include "libhawser/channel/link_listener.hpp"
#include "libhawser/messages/message_channel.hpp"

namespace hawser {
namespace {

detail::MessageChannel* as_messages(detail::Channel* channel) {
    return static_cast<detail::MessageChannel*>(channel);
}

}  // namespace

Operation<Messages> Messages::connect(Loop& loop, std::string_view target, const Until& until,
                                      const LinkOptions& options) {
    return detail::dial<Messages, detail::MessageChannel>(loop, target, until, options);
}

Operation<MessageListener> Messages::listen(Loop& loop, std::string_view address, const Until& until,
                                            const LinkOptions& options) {
    return detail::listen_for<MessageListener, detail::MessageChannel>(loop, detail::LinkKind::messages,
                                                                       address, until, options);
}

std::size_t Messages::max_message() const noexcept {
    return channel() != nullptr ? channel()->writer().max_message() : 0;
}

Operation<> Messages::send(Bytes message, const Until& until) {
    return send_gathered({&message, 1}, until);
}

Operation<> Messages::send_gathered(std::span<const Bytes> pieces, const Until& until) {
    return channel() != nullptr ? channel()->writer().send(pieces, until) : detail::on_empty_handle<void>();
}

Result<> Messages::post(Bytes message) noexcept {
    return channel() != nullptr ? channel()->writer().post(message) : detail::empty_handle_error(Step::send);
}

Result<Draft> Messages::draft(std::size_t size) noexcept {
    if (channel() == nullptr) {
        return detail::empty_handle_error(Step::send);
    }
    return detail::or_out_of_memory(Step::send, [&]() -> Result<Draft> {
        return detail::Handles::make<Draft>(HAWSER_CHECK(channel()->writer().draft(size)).release());
    });
}

Operation<> Messages::send_draft(Draft draft, const Until& until) {
    const Bytes message = draft.bytes();
    std::unique_ptr<detail::DraftState> state{std::exchange(detail::Handles::state(draft), nullptr)};
    return channel() != nullptr && state ? channel()->writer().send({&message, 1}, until, std::move(state))
                                         : detail::on_empty_handle<void>();
}

Operation<Message> Messages::receive(const Until& until) {
    return channel() != nullptr ? as_messages(channel())->receive(until) : detail::on_empty_handle<Message>();
}

void Messages::on_message(Callback<void(Message)> callback) noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->on_message(std::move(callback));
    }
}

void Messages::on_disconnect(Callback<void(Result<>)> callback) noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->on_disconnect(std::move(callback));
    }
}

MessageListener::MessageListener() noexcept = default;
MessageListener::MessageListener(MessageListener&& other) noexcept = default;
MessageListener::MessageListener(std::shared_ptr<detail::LinkListener> listener) noexcept
    : listener_(std::move(listener)) {}

MessageListener& MessageListener::operator=(MessageListener&& other) noexcept {
    if (this != &other) {
        const MessageListener old{std::exchange(listener_, std::move(other.listener_))};
    }
    return *this;
}

MessageListener::~MessageListener() {
    if (listener_) {
        listener_->drop();
    }
}

Address MessageListener::local_address() const noexcept {
    return listener_ ? listener_->local_address() : Address{};
}

Operation<Messages> MessageListener::accept(const Until& until) {
    return listener_ ? listener_->accept<Messages>(until) : detail::on_empty_handle<Messages>();
}

void MessageListener::on_connect(Callback<void(Messages)> callback) noexcept {
    if (listener_) {
        listener_->on_connect(std::move(callback));
    }
}

}  // namespace hawser
