#include <hawser/blocks.hpp>

#include "libhawser/blocks/ring_receiver.hpp"
#include "libhawser/blocks/ring_sender.hpp"

namespace hawser {

Block& Block::operator=(Block&& other) noexcept {
    if (this != &other) {
        give_back();
        receiver_ = std::move(other.receiver_);
        facts_ = std::exchange(other.facts_, {});
    }
    return *this;
}

void Block::give_back() noexcept {
    if (const auto receiver = std::exchange(receiver_, {}).lock()) {
        receiver->give_back(facts_.sequence);
    }
    facts_.written = {};
    facts_.size = 0;
}

BlockReceiver::BlockReceiver() noexcept = default;
BlockReceiver::BlockReceiver(std::shared_ptr<detail::RingReceiver> state) noexcept
    : state_(std::move(state)) {}
BlockReceiver::BlockReceiver(BlockReceiver&& other) noexcept = default;
BlockReceiver& BlockReceiver::operator=(BlockReceiver&& other) noexcept = default;
BlockReceiver::~BlockReceiver() = default;

Operation<BlockReceiver> BlockReceiver::listen(Loop& loop, std::string_view address, const Ring& ring,
                                               const Until& until, const LinkOptions& options) {
    return detail::RingReceiver::listen(loop, address, ring, until, detail::Access::settings(options));
}

Address BlockReceiver::local_address() const noexcept {
    return state_ ? state_->local_address() : Address{};
}

Operation<SenderInfo> BlockReceiver::next_sender(const Until& until) {
    return state_ ? state_->next_sender(until) : detail::on_empty_handle<SenderInfo>();
}

Operation<Block> BlockReceiver::receive(const Until& until) {
    return state_ ? state_->receive(until) : detail::on_empty_handle<Block>();
}

Result<> BlockReceiver::send_control(std::string_view key, std::string_view value) noexcept {
    return state_ ? state_->send_control(std::nullopt, key, value) : detail::empty_handle_error(Step::send);
}

Result<> BlockReceiver::send_control(unsigned sender, std::string_view key, std::string_view value) noexcept {
    return state_ ? state_->send_control(sender, key, value) : detail::empty_handle_error(Step::send);
}

Operation<ControlMessage> BlockReceiver::receive_control(const Until& until) {
    return state_ ? state_->receive_control(until) : detail::on_empty_handle<ControlMessage>();
}

BlockSender::BlockSender() noexcept = default;
BlockSender::BlockSender(std::shared_ptr<detail::RingSender> state) noexcept : state_(std::move(state)) {}
BlockSender::BlockSender(BlockSender&& other) noexcept = default;
BlockSender& BlockSender::operator=(BlockSender&& other) noexcept = default;
BlockSender::~BlockSender() = default;

Operation<BlockSender> BlockSender::connect(Loop& loop, std::string_view address, std::string_view header,
                                            const Until& until, const LinkOptions& options) {
    try {
        return connect(loop, std::vector{BlockTarget{std::string{address}}}, header, until, options);
    } catch (const std::bad_alloc&) {
        return detail::ready<BlockSender>(*detail::Access::state(loop),
                                          Error{std::errc::not_enough_memory, Step::connect});
    }
}

Operation<BlockSender> BlockSender::connect(Loop& loop, const std::vector<BlockTarget>& receivers,
                                            std::string_view header, const Until& until,
                                            const LinkOptions& options) {
    return detail::RingSender::connect(loop, receivers, header, until, detail::Access::settings(options));
}

std::uint64_t BlockSender::block_size(unsigned receiver) const noexcept {
    const detail::RingTarget* target = state_ ? state_->target(receiver) : nullptr;
    return target != nullptr ? target->block_size() : 0;
}

std::uint64_t BlockSender::share(unsigned receiver) const noexcept {
    const detail::RingTarget* target = state_ ? state_->target(receiver) : nullptr;
    return target != nullptr ? target->share() : 0;
}

std::uint64_t BlockSender::sequence(unsigned receiver) const noexcept {
    const detail::RingTarget* target = state_ ? state_->target(receiver) : nullptr;
    return target != nullptr ? target->sequence() : 0;
}

Result<Region> BlockSender::allocate(std::size_t size) noexcept {
    return state_ ? state_->allocate(size) : detail::empty_handle_error(Step::register_memory);
}

Operation<> BlockSender::write(Bytes data, const Until& until) {
    return state_ ? state_->write(std::nullopt, data, until) : detail::on_empty_handle<void>();
}

Operation<> BlockSender::write_to(unsigned receiver, Bytes data, const Until& until) {
    return state_ ? state_->write(receiver, data, until) : detail::on_empty_handle<void>();
}

Operation<> BlockSender::finish(const Until& until) {
    return state_ ? state_->finish(until) : detail::on_empty_handle<void>();
}

Result<> BlockSender::send_control(std::string_view key, std::string_view value) noexcept {
    return state_ ? state_->send_control(std::nullopt, key, value) : detail::empty_handle_error(Step::send);
}

Result<> BlockSender::send_control(unsigned receiver, std::string_view key, std::string_view value) noexcept {
    return state_ ? state_->send_control(receiver, key, value) : detail::empty_handle_error(Step::send);
}

Operation<ControlMessage> BlockSender::receive_control(const Until& until) {
    return state_ ? state_->receive_control(until) : detail::on_empty_handle<ControlMessage>();
}

}  // namespace hawser
