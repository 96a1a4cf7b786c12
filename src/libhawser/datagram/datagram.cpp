#include <hawser/datagram.hpp>

#include "libhawser/datagram/membership.hpp"

namespace hawser {

Address Destination::address() const noexcept {
    return state_ ? state_->address : Address{};
}

std::uint32_t Destination::qp_number() const noexcept {
    return state_ ? state_->qp_number : 0;
}

MulticastGroup::MulticastGroup() noexcept = default;
MulticastGroup::MulticastGroup(std::unique_ptr<detail::Membership> membership) noexcept
    : state_(std::move(membership)) {}
MulticastGroup::MulticastGroup(MulticastGroup&& other) noexcept = default;
MulticastGroup& MulticastGroup::operator=(MulticastGroup&& other) noexcept = default;
MulticastGroup::~MulticastGroup() = default;

Destination MulticastGroup::destination() const noexcept {
    return state_ ? detail::Access::make<Destination>(state_->route()) : Destination{};
}

Operation<DatagramEndpoint> open_datagram(Loop& loop, std::string_view address, const Until& until,
                                          const Options& options) {
    using Made = Result<std::shared_ptr<detail::DatagramPort>>;
    return detail::start_handle<DatagramEndpoint>(loop, Step::bind, until, [&](const auto& reactor) -> Made {
        auto port = std::make_shared<detail::DatagramPort>(reactor, detail::Access::settings(options));
        HAWSER_CHECK(port->open(address));
        return port;
    });
}

DatagramEndpoint::DatagramEndpoint() noexcept = default;
DatagramEndpoint::DatagramEndpoint(std::shared_ptr<detail::DatagramPort> port) noexcept
    : state_(std::move(port)) {}
DatagramEndpoint::DatagramEndpoint(DatagramEndpoint&& other) noexcept = default;
DatagramEndpoint& DatagramEndpoint::operator=(DatagramEndpoint&& other) noexcept = default;
DatagramEndpoint::~DatagramEndpoint() = default;

Address DatagramEndpoint::local_address() const noexcept {
    return state_ ? state_->local_address() : Address{};
}

std::size_t DatagramEndpoint::max_size() const noexcept {
    return state_ ? state_->max_size() : 0;
}

rdma_cm_id* DatagramEndpoint::native_id() const noexcept {
    return state_ ? state_->id() : nullptr;
}

ibv_qp* DatagramEndpoint::native_qp() const noexcept {
    return state_ ? state_->qp() : nullptr;
}

Operation<Destination> DatagramEndpoint::resolve(std::string_view target, const Until& until) {
    return state_ ? detail::resolve_destination(*state_, target, until)
                  : detail::on_empty_handle<Destination>();
}

Operation<MulticastGroup> DatagramEndpoint::join(std::string_view group, const Until& until) {
    return state_ ? detail::Membership::join(*state_, group, until)
                  : detail::on_empty_handle<MulticastGroup>();
}

Operation<> DatagramEndpoint::send(const Destination& to, Bytes data, const Until& until) {
    return state_ ? state_->send(detail::Access::state(to), data, until) : detail::on_empty_handle<void>();
}

Operation<Datagram> DatagramEndpoint::receive(std::span<std::byte> into, const Until& until) {
    return state_ ? state_->receive(into, until) : detail::on_empty_handle<Datagram>();
}

}  // namespace hawser
