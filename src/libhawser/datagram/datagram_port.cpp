#include "libhawser/datagram/datagram_port.hpp"

#include <cstring>

#include "libhawser/datagram/routing_header.hpp"

namespace hawser::detail {
namespace {

constexpr uint64_t datagram_send_id = UINT64_MAX;  // a receive's id is the number of its slot

Error moving_error(const Site& site) {
    return make_error(std::errc::network_reset, site, "the address has moved to another RDMA device",
                      "resolve the destination again");
}

}  // namespace

DestinationState::~DestinationState() {
    if (fork_guard.may_destroy(handle)) {
        verbs::Destroy{}(handle);
    }
}

DatagramPort::DatagramPort(std::shared_ptr<Reactor> reactor, ConnectSettings settings)
    : reactor_(std::move(reactor)),
      settings_(std::move(settings)),
      lookup_(*reactor_),
      senders_(*reactor_, Step::send,
               [this](auto& sender, std::errc why) {
                   sender.to.reset();
                   senders_.finish(sender, interruption_error(why, {Step::send, local_}));
               }),
      receivers_(*reactor_, Step::receive,
                 [this](auto& receiver, std::errc why) {
                     receivers_.finish(receiver, interruption_error(why, {Step::receive, local_}));
                 }),
      failover_(*reactor_, listener_, [this] { return move_to_new_device(); }) {}

DatagramPort::~DatagramPort() {
    close({std::errc::operation_canceled, Step::wait});
}

Result<> DatagramPort::open(std::string_view address) {
    HAWSER_CHECK(check_ranges(settings_, Step::bind));
    return lookup_.start(address, NameLookup::Purpose::listen,
                         [this](const Result<std::vector<Address>>& found) { on_addresses(found); });
}

void DatagramPort::on_addresses(const Result<std::vector<Address>>& found) {
    const Result<> opened = or_out_of_memory(Step::bind, [&]() -> Result<> {
        const std::vector<Address> addresses = HAWSER_CHECK(found);
        Result<> first = bind(addresses.front());
        if (!first && std::none_of(addresses.begin() + 1, addresses.end(),
                                   [this](const Address& other) { return bind(other).has_value(); })) {
            return first;
        }
        return make_queues();
    });
    if (opened) {
        failover_.start();
    }
    std::exchange(on_settled, {})(opened);
}

Result<> DatagramPort::bind(const Address& address) {
    const Site site{Step::bind, address};
    for (CmId* id : {&listener_, &id_}) {
        *id = HAWSER_CHECK(CmId::create(*reactor_, RDMA_PS_UDP, *this, site));
        HAWSER_CHECK(id->apply(settings_, site));
        const Address wanted = id == &listener_ ? address : address.with_port(0);
        if (rdma_bind_addr(id->get(), const_cast<sockaddr*>(wanted.native())) != 0) {
            return call_error(errno, site);
        }
        if (id->get()->verbs == nullptr) {
            return make_error(
                std::errc::no_such_device, site, "a datagram endpoint needs the address of one RDMA device",
                "give neither a wildcard nor a loopback address; `hawser doctor` lists those that will do");
        }
        if (!verbs::TransportTraits::of(id->get()->verbs).has_datagrams) {
            return make_error(std::errc::operation_not_supported, site, "iWARP has no datagrams",
                              "use connections");
        }
    }
    local_ = listener_.local_address();
    return {};
}

Result<> DatagramPort::make_queues() {
    const Site site{Step::create_queues, local_};
    ibv_context* context = id_.get()->verbs;
    ibv_port_attr port{};
    if (const int error = ibv_query_port(context, id_.get()->port_num, &port); error != 0) {
        return call_error(error, site);
    }
    mtu_ = size_t{128} << port.active_mtu;
    is_roce_ = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    domain_ = HAWSER_CHECK(Domain::open(context, settings_.domain));
    HAWSER_CHECK(domain_->keep_open(local_));  // for a Destination that outlives this
    HAWSER_CHECK(queue_pair_.create(*reactor_, id_.get(), *domain_, settings_, *this, site));
    if (queue_pair_.has_foreign_queues()) {
        return make_error(std::errc::operation_not_supported, site,
                          "a datagram endpoint can't use the program's own queues");
    }
    const size_t slots = size_t{settings_.receive_depth} + settings_.send_depth;
    buffers_ = HAWSER_CHECK(domain_->allocate(slots * (sizeof(ibv_grh) + mtu_), local_write));
    in_flight_.reserve(settings_.send_depth);
    arrivals_.reserve(settings_.receive_depth);
    for (size_t index = 0; index < settings_.receive_depth; ++index) {
        if (const int error = post_receive(index); error != 0) {
            return call_error(error, site);
        }
    }
    if (rdma_listen(listener_.get(), static_cast<int>(settings_.backlog)) != 0) {
        return call_error(errno, {Step::listen, local_});
    }
    return {};
}

void DatagramPort::on_cm_event(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST && qp() != nullptr) {
        rdma_conn_param answer{.qp_num = qp()->qp_num};
        rdma_accept(event.request->get(), &answer);  // the peer asks again if this is lost
    } else if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
        failover_.on_change();
    } else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        close(event.error({Step::wait, local_}));
        std::move(id_).leave_with(*domain_);
        id_ = {};
        listener_ = {};
        domain_.reset();
    }
}

// Receives go on waiting. Everything else belongs to one device.
Result<> DatagramPort::move_to_new_device() {
    const Error why = moving_error({Step::wait, local_});
    leave_device(why);
    Result<> moved = or_out_of_memory(Step::bind, [this]() -> Result<> {
        HAWSER_CHECK(bind(Address{local_}));
        return make_queues();
    });
    if (moved) {
        users_.for_each([](PortUser& user) { user.on_port_arrived(); });
    } else {
        leave_device(why);
    }
    return moved;
}

void DatagramPort::leave_device(const Error& why) {
    users_.for_each([&](PortUser& user) { user.on_port_leaving(why); });
    drop_queues(why);
    arrivals_.clear();
    domain_.reset();
    id_ = {};
    listener_ = {};
}

void DatagramPort::close(const Error& why) {
    failure_ = why;
    failover_.stop();
    while (PortUser* user = users_.pop_front()) {
        user->on_port_closed(why);
    }
    drop_queues(why);
    receivers_.finish_all(with_step(why, Step::receive));
}

void DatagramPort::drop_queues(const Error& why) {
    queue_pair_.destroy();
    buffers_.reset();
    last_sender_.reset();
    while (!in_flight_.empty()) {
        in_flight_.pop().promise.complete(with_step(why, Step::send));
    }
    senders_.for_each([&](auto& sender) {
        sender.to.reset();
        senders_.finish(sender, with_step(why, Step::send));
    });
}

Result<> DatagramPort::check_open(Step step) const {
    if (reactor_->inherited()) {
        return inherited_error(step);
    }
    if (failure_) {
        return with_step(*failure_, step);
    }
    return qp() != nullptr || step == Step::receive ? Result<>{} : moving_error({step, local_});
}

Result<std::shared_ptr<DestinationState>> DatagramPort::route_to(const rdma_ud_param& peer,
                                                                 const Site& site) const noexcept {
    return or_out_of_memory(site.step, [&]() -> Result<std::shared_ptr<DestinationState>> {
        auto route = std::make_shared<DestinationState>();
        route->domain = domain_;
        route->port_number = id_.get()->port_num;
        route->address = site.peer;
        route->qp_number = peer.qp_num;
        route->qkey = peer.qkey;
        ibv_ah_attr path = peer.ah_attr;
        route->handle = ibv_create_ah(domain_->pd(), &path);
        if (route->handle == nullptr) {
            return call_error(errno, site);
        }
        return route;
    });
}

std::byte* DatagramPort::slot_bytes(size_t index) const {
    return buffers_->bytes().data() + index * (sizeof(ibv_grh) + mtu_);
}

ibv_sge DatagramPort::slot(size_t index) const {
    return {reinterpret_cast<uintptr_t>(slot_bytes(index)), static_cast<uint32_t>(sizeof(ibv_grh) + mtu_),
            buffers_->local_key()};
}

int DatagramPort::post_receive(size_t index) {
    ibv_sge entry = slot(index);
    ibv_recv_wr request{.wr_id = index, .sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(qp(), &request, &refused);
}

Result<> DatagramPort::check_sendable(DestinationState* to, size_t size) const {
    HAWSER_CHECK(check_open(Step::send));
    if (to == nullptr || to->domain != domain_ || to->port_number != id_.get()->port_num) {
        return make_error(std::errc::destination_address_required, {Step::send, local_},
                          "the destination is empty, or comes from another device");
    }
    if (size > mtu_) {
        return format_error(std::errc::message_size, {Step::send, local_, to->address},
                            "split it, or use a connection",
                            "the datagram has %zu bytes, and the limit is %zu", size, mtu_);
    }
    if (to->handle == nullptr) {
        to->handle = ibv_create_ah_from_wc(domain_->pd(), &to->arrival, &to->header, to->port_number);
    }
    return to->handle != nullptr ? Result<>{} : call_error(errno, {Step::send, local_, to->address});
}

Operation<> DatagramPort::send(const std::shared_ptr<DestinationState>& to, Bytes data, const Until& until) {
    if (const Result<> sendable = check_sendable(to.get(), data.size()); !sendable) {
        return ready<void>(*reactor_, sendable);
    }
    Operation<> operation = senders_.wait(until, {to, data});
    send_waiting();
    return operation;
}

void DatagramPort::send_waiting() {
    while (in_flight_.size() < settings_.send_depth && !senders_.empty()) {
        auto& sender = *senders_.front();
        Outgoing outgoing{std::move(sender.to), sender.data};
        Promise<> promise = senders_.release(sender);
        const size_t index = settings_.receive_depth + next_send_slot_;
        std::copy(outgoing.data.begin(), outgoing.data.end(), slot_bytes(index));
        ibv_sge entry = slot(index);
        entry.length = static_cast<uint32_t>(outgoing.data.size());
        ibv_send_wr request{.wr_id = datagram_send_id,
                            .sg_list = &entry,
                            .num_sge = entry.length != 0 ? 1 : 0,
                            .opcode = IBV_WR_SEND,
                            .send_flags = IBV_SEND_SIGNALED};
        request.wr.ud = {outgoing.to->handle, outgoing.to->qp_number, outgoing.to->qkey};
        ibv_send_wr* refused = nullptr;
        if (const int error = ibv_post_send(qp(), &request, &refused); error != 0) {
            promise.complete(call_error(error, {Step::send, local_, outgoing.to->address}));
        } else {
            next_send_slot_ = (next_send_slot_ + 1) % settings_.send_depth;
            in_flight_.push({std::move(outgoing.to), std::move(promise)});
        }
    }
}

Operation<Datagram> DatagramPort::receive(std::span<std::byte> into, const Until& until) {
    if (const Result<> open = check_open(Step::receive); !open) {
        return ready<Datagram>(*reactor_, open.error());
    }
    if (!arrivals_.empty()) {
        return ready<Datagram>(*reactor_, deliver(arrivals_.pop(), into));
    }
    return receivers_.wait(until, {into});
}

void DatagramPort::on_completion(const ibv_wc& completion) {
    const bool is_send = completion.wr_id == datagram_send_id;
    if (completion.status != IBV_WC_SUCCESS) {
        close(format_error(std::errc::io_error, {is_send ? Step::send : Step::receive, local_},
                           "open a new endpoint", "the device stopped the QP (%s)",
                           ibv_wc_status_str(completion.status)));
    } else if (is_send && !in_flight_.empty()) {
        in_flight_.pop().promise.complete({});
        send_waiting();
    } else if ((completion.opcode & IBV_WC_RECV) == 0 || completion.wr_id >= settings_.receive_depth) {
        return;  // the program's own
    } else if (auto* receiver = receivers_.front()) {
        receivers_.finish(*receiver, deliver(completion, receiver->into));
    } else {
        arrivals_.push(completion);
    }
}

Result<Datagram> DatagramPort::deliver(const ibv_wc& arrival, std::span<std::byte> into) {
    const auto slot = static_cast<size_t>(arrival.wr_id);
    const std::byte* bytes = slot_bytes(slot);
    const size_t size =
        std::clamp<size_t>(arrival.byte_len, sizeof(ibv_grh), sizeof(ibv_grh) + mtu_) - sizeof(ibv_grh);
    ibv_grh header{};
    std::memcpy(&header, bytes, sizeof header);
    std::copy_n(bytes + sizeof header, std::min(size, into.size()), into.begin());
    post_receive(slot);  // fails only on a broken QP, which its completions report
    return or_out_of_memory(Step::receive, [&]() -> Result<Datagram> {
        note_sender(arrival, header);
        return Datagram{std::min(size, into.size()), size > into.size(),
                        Access::make<Destination>(last_sender_)};
    });
}

// A run of datagrams from one sender shares one route.
void DatagramPort::note_sender(const ibv_wc& arrival, const ibv_grh& header) {
    const Address address = is_roce_ ? roce_sender(header) : Address{};
    if (const DestinationState* last = last_sender_.get();
        last != nullptr && last->qp_number == arrival.src_qp && last->arrival.slid == arrival.slid &&
        last->address == address && (is_roce_ || (arrival.wc_flags & IBV_WC_GRH) == 0)) {
        return;
    }
    last_sender_ = std::make_shared<DestinationState>();
    last_sender_->domain = domain_;
    last_sender_->port_number = id_.get()->port_num;
    last_sender_->address = address;
    last_sender_->qp_number = arrival.src_qp;
    last_sender_->arrival = arrival;
    last_sender_->header = header;
}

}  // namespace hawser::detail
