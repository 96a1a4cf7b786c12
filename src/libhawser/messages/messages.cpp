#include <hawser/messages.hpp>

#include "libhawser/channel/link_acceptor.hpp"
#include "libhawser/channel/request_dispatcher.hpp"
#include "libhawser/messages/message_channel.hpp"

namespace hawser {
namespace {

using MessageAccepts = detail::HandleListener<Messages>;

detail::MessageChannel* as_messages(detail::Channel* channel) {
    return static_cast<detail::MessageChannel*>(channel);
}

}  // namespace

Operation<Messages> Messages::connect(Loop& loop, std::string_view target, const Until& until,
                                      const LinkOptions& options) {
    return detail::connect_handle<Messages, detail::MessageChannel>(loop, target, until, options);
}

Operation<MessageListener> Messages::listen(Loop& loop, std::string_view address, const Until& until,
                                            const LinkOptions& options) {
    return MessageAccepts::start<MessageListener>(loop, detail::LinkKind::messages,
                                                  MessageAccepts::factory<detail::MessageChannel>, address,
                                                  until, options);
}

Operation<Messages> Messages::accept(Loop& loop, LinkRequest request, const Until& until) {
    return detail::accept_handle<Messages, detail::MessageChannel>(loop, std::move(request), until, nullptr);
}

Operation<Messages> Messages::accept(Loop& loop, LinkRequest request, const Until& until,
                                     const LinkOptions& options) {
    return detail::accept_handle<Messages, detail::MessageChannel>(loop, std::move(request), until, &options);
}

std::size_t Messages::max_message() const noexcept {
    return channel() != nullptr ? channel()->writer().max_message() : 0;
}

Operation<> Messages::send(Bytes message, const Until& until) {
    return channel() != nullptr ? channel()->writer().send(message, until) : detail::on_empty_handle<void>();
}

Operation<> Messages::send_gathered(std::span<const Bytes> pieces, const Until& until) {
    return channel() != nullptr ? channel()->writer().send_gathered(pieces, until)
                                : detail::on_empty_handle<void>();
}

Result<> Messages::post(Bytes message) noexcept {
    return channel() != nullptr ? channel()->writer().post(message) : detail::empty_handle_error(Step::send);
}

Result<Draft> Messages::draft(std::size_t size) noexcept {
    if (channel() == nullptr) {
        return detail::empty_handle_error(Step::send);
    }
    return detail::or_out_of_memory(Step::send, [&]() -> Result<Draft> {
        return detail::Access::make<Draft>(HAWSER_CHECK(channel()->writer().draft(size)).release());
    });
}

Operation<> Messages::send_draft(Draft draft, const Until& until) {
    const Bytes message = draft.bytes();
    std::unique_ptr<detail::DraftState> state{std::exchange(detail::Access::state(draft), nullptr)};
    return channel() != nullptr && state
               ? channel()->writer().send_gathered({&message, 1}, until, std::move(state))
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

void Messages::on_message_in_place(Callback<void(Bytes)> callback) noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->on_message_in_place(std::move(callback));
    }
}

void Messages::pause_messages() noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->pause(true);
    }
}

void Messages::resume_messages() noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->pause(false);
    }
}

void Messages::on_disconnect(Callback<void(Result<>)> callback) noexcept {
    if (channel() != nullptr) {
        as_messages(channel())->on_disconnect(std::move(callback));
    }
}

MessageListener::MessageListener() noexcept = default;
MessageListener::MessageListener(MessageListener&& other) noexcept = default;
MessageListener::MessageListener(std::shared_ptr<detail::LinkAcceptor> listener) noexcept
    : state_(std::move(listener)) {}

MessageListener& MessageListener::operator=(MessageListener&& other) noexcept {
    if (this != &other) {
        const MessageListener old{std::exchange(state_, std::move(other.state_))};
    }
    return *this;
}

MessageListener::~MessageListener() {
    if (state_) {
        state_->drop();
    }
}

Address MessageListener::local_address() const noexcept {
    return state_ ? state_->local_address() : Address{};
}

Operation<Messages> MessageListener::accept(const Until& until) {
    return state_ ? static_cast<MessageAccepts&>(*state_).accept(until) : detail::on_empty_handle<Messages>();
}

void MessageListener::on_connect(Callback<void(Messages)> callback) noexcept {
    if (state_) {
        static_cast<MessageAccepts&>(*state_).on_connect(std::move(callback));
    }
}

}  // namespace hawser
