#include "libhawser/datagram/membership.hpp"

#include <algorithm>

#include "libhawser/address/host_port.hpp"

namespace hawser::detail {
namespace {

constexpr std::chrono::seconds rejoin_interval{1};

bool is_multicast(const Address& address) {
    if (address.family() == AF_INET) {
        return IN_MULTICAST(ntohl(reinterpret_cast<const sockaddr_in*>(address.native())->sin_addr.s_addr));
    }
    return IN6_IS_ADDR_MULTICAST(&reinterpret_cast<const sockaddr_in6*>(address.native())->sin6_addr);
}

}  // namespace

Operation<MulticastGroup> Membership::join(DatagramPort& port, std::string_view group, const Until& until) {
    auto made = or_out_of_memory(Step::join, [&]() -> Result<std::unique_ptr<Membership>> {
        HAWSER_CHECK(port.check_open(Step::join));
        auto membership = std::make_unique<Membership>(port, HAWSER_CHECK(parse_numeric(group)).with_port(0));
        HAWSER_CHECK(membership->ask());
        return membership;
    });
    if (!made) {
        return ready<MulticastGroup>(*port.reactor(), made.error());
    }
    Membership& self = **made;
    Operation<MulticastGroup> operation = self.promise_.start(*port.reactor(), Step::join);
    if (self.promise_.pending()) {
        self.self_ = *std::move(made);
        self.promise_.limit(
            until, [&self](std::errc why) { self.on_port_closed(interruption_error(why, self.site_)); });
    }
    return operation;
}

Result<> Membership::ask() {
    if (!is_multicast(site_.peer) || site_.peer.family() != site_.local.family()) {
        return make_error(std::errc::invalid_argument, site_,
                          "that is not a multicast address of the endpoint's family",
                          "use one in 224.0.0.0/4 for IPv4, or ff00::/8 for IPv6");
    }
    // A QP is attached once however often it is asked, so a second membership would end with the first.
    if (std::count(port_->groups().begin(), port_->groups().end(), site_.peer) != 0) {
        return make_error(std::errc::address_in_use, site_, "this endpoint is in that group already");
    }
    port_->groups().push_back(site_.peer);
    listed_ = true;
    port_->add_user(*this);
    return send_join();
}

Result<> Membership::send_join() {
    id_ = HAWSER_CHECK(CmId::create(*port_->reactor(), RDMA_PS_UDP, *this, site_));
    HAWSER_CHECK(id_.apply(port_->settings(), site_));
    if (rdma_bind_addr(id_.get(), const_cast<sockaddr*>(site_.local.with_port(0).native())) != 0 ||
        rdma_join_multicast(id_.get(), const_cast<sockaddr*>(site_.peer.native()), nullptr) != 0) {
        return call_error(errno, site_);
    }
    joined_ = true;
    return {};
}

Result<> Membership::attach(const rdma_ud_param& group) {
    route_ = HAWSER_CHECK(port_->route_to(group, site_));
    if (const int error = ibv_attach_mcast(port_->qp(), &group.ah_attr.grh.dgid, group.ah_attr.dlid);
        error != 0) {
        return call_error(error, site_);
    }
    attached_ = group.ah_attr;
    return {};
}

void Membership::on_cm_event(const CmEvent& event) {
    if (attached_ || event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
        return;
    }
    const Result<> attached =
        event.type == RDMA_CM_EVENT_MULTICAST_JOIN ? attach(event.param.ud) : event.error(site_);
    if (!self_) {
        if (!attached) {
            withdraw();
            rejoin_.set_after(rejoin_interval);
        }
    } else if (attached) {
        promise_.complete(Access::make<MulticastGroup>(std::move(self_)));
    } else {
        on_port_closed(attached.error());
    }
}

void Membership::on_port_leaving(const Error& /*why*/) {
    withdraw();
}

void Membership::on_port_arrived() {
    if (!or_out_of_memory(Step::join, [this] { return send_join(); })) {
        withdraw();
        rejoin_.set_after(rejoin_interval);
    }
}

void Membership::on_port_closed(const Error& why) {
    const auto last = std::move(self_);
    promise_.complete(with_step(why, Step::join));
    leave();
}

void Membership::withdraw() noexcept {
    rejoin_.cancel();
    if (attached_ && !reactor_->inherited()) {
        ibv_detach_mcast(port_->qp(), &attached_->grh.dgid, attached_->dlid);
    }
    if (joined_ && !reactor_->inherited()) {
        rdma_leave_multicast(id_.get(), const_cast<sockaddr*>(site_.peer.native()));
    }
    attached_.reset();
    joined_ = false;
    route_.reset();
    id_ = {};
}

void Membership::leave() noexcept {
    if (port_ == nullptr) {
        return;
    }
    withdraw();
    if (listed_) {
        std::erase(port_->groups(), site_.peer);
    }
    port_ = nullptr;
}

}  // namespace hawser::detail
