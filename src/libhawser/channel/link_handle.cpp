#include <hawser/link.hpp>

#include "libhawser/channel/channel.hpp"

namespace hawser {

LinkEnd::LinkEnd() noexcept = default;
LinkEnd::LinkEnd(std::shared_ptr<detail::Channel> channel) noexcept : channel_(std::move(channel)) {}
LinkEnd::LinkEnd(LinkEnd&& other) noexcept = default;

LinkEnd& LinkEnd::operator=(LinkEnd&& other) noexcept {
    if (this != &other) {
        const LinkEnd old{std::exchange(channel_, std::move(other.channel_))};
    }
    return *this;
}

LinkEnd::~LinkEnd() {
    if (channel_) {
        channel_->drop();
    }
}

bool LinkEnd::is_open() const noexcept {
    return channel_ && !channel_->link().ended();
}

Address LinkEnd::local_address() const noexcept {
    return channel_ ? channel_->link().site(Step::wait).local : Address{};
}

Address LinkEnd::peer_address() const noexcept {
    return channel_ ? channel_->link().site(Step::wait).peer : Address{};
}

LinkTag LinkEnd::peer_tag() const noexcept {
    return channel_ ? channel_->link().peer().tag : LinkTag{};
}

LinkStats LinkEnd::stats() const noexcept {
    return channel_ ? channel_->link().stats() : LinkStats{};
}

Carrier LinkEnd::carrier() const noexcept {
    return channel_ ? channel_->link().carrier() : Carrier::any;
}

std::string_view LinkEnd::carrier_reason() const noexcept {
    return channel_ ? channel_->link().carrier_reason() : "";
}

void LinkEnd::cork() noexcept {
    if (channel_) {
        channel_->link().cork(true);
    }
}

void LinkEnd::uncork() noexcept {
    if (channel_) {
        channel_->link().cork(false);
    }
}

Result<Region> LinkEnd::allocate(std::size_t size, RemoteAccess access) noexcept {
    if (!is_open()) {
        return channel_ ? channel_->link().failure(Step::register_memory)
                        : detail::empty_handle_error(Step::register_memory);
    }
    return detail::RegionState::allocate({&channel_->link().regions(), 1}, size, access);
}

Operation<> LinkEnd::flush(const Until& until) {
    return channel_ ? channel_->writer().flush(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::check(const Until& until) {
    return channel_ ? channel_->check(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::close(const Until& until) {
    return channel_ ? channel_->close(until) : detail::on_empty_handle<void>();
}

Operation<> LinkEnd::closed(const Until& until) {
    return channel_ ? channel_->closed(until) : detail::on_empty_handle<void>();
}

}  // namespace hawser
