// Listening, connecting, answering and disconnecting.
#include <algorithm>
#include <cstring>

#include "common/kernel/rdma_cm_commands.hpp"
#include "common/verbs/muted_sends.hpp"
#include "librdmacm/cm/address_families.hpp"
#include "librdmacm/cm/id.hpp"

namespace hawser::cm {

namespace commands = kernel::rdma_cm;

namespace {

constexpr uint8_t most_retries = 7;

constexpr rdma_conn_param default_parameters{.responder_resources = RDMA_MAX_RESP_RES,
                                             .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                             .retry_count = most_retries,
                                             .rnr_retry_count = most_retries};

}  // namespace

base::Status Id::listen(int backlog) {
    const Lock held = HAWSER_TRY(lock());
    HAWSER_TRY(kernel::execute(fd(), commands::Listen{handle_, static_cast<uint32_t>(backlog)}));
    stage_ = Stage::listening;
    const bool was_bound = port_of(&route.addr.src_addr) != 0;
    return was_bound ? base::Status{} : refresh();
}

// `chosen` starts as zeros.
base::Status Id::fill_parameters(const rdma_conn_param* wanted, std::span<const uint8_t> prefix,
                                 ucma_abi_conn_param& chosen) const {
    const bool needs_qp_number = !is_datagram() || passive_;
    if (!port_.device || (qp == nullptr && wanted == nullptr && needs_qp_number)) {
        return base::Errno{EINVAL};
    }
    const rdma_conn_param& from = wanted != nullptr ? *wanted : default_parameters;
    const auto settle_depth = [&](uint8_t& depth, uint8_t asked, uint8_t device_limit, uint8_t peer_limit) {
        const uint8_t most = passive_ ? std::min(device_limit, peer_limit) : device_limit;
        depth = asked == RDMA_MAX_RESP_RES ? most : asked;
        return depth <= device_limit || ps != RDMA_PS_TCP;
    };
    const size_t size = from.private_data != nullptr ? from.private_data_len : 0;
    if (!settle_depth(chosen.responder_resources, from.responder_resources,
                      device()->max_responder_resources(), peer_responder_resources_) ||
        !settle_depth(chosen.initiator_depth, from.initiator_depth, device()->max_initiator_depth(),
                      peer_initiator_depth_) ||
        prefix.size() + size > UINT8_MAX) {
        return base::Errno{EINVAL};
    }
    chosen.qp_num = qp != nullptr ? qp->qp_num : from.qp_num;
    chosen.srq = qp != nullptr ? static_cast<uint8_t>(qp->srq != nullptr) : from.srq;
    chosen.flow_control = from.flow_control;
    chosen.retry_count = from.retry_count;
    chosen.rnr_retry_count = from.rnr_retry_count;
    chosen.valid = 1;
    chosen.private_data_len = static_cast<uint8_t>(prefix.size() + size);
    uint8_t* const rest = std::copy(prefix.begin(), prefix.end(), chosen.private_data);
    std::copy_n(static_cast<const uint8_t*>(from.private_data), size, rest);
    return {};
}

base::Status Id::connect(const rdma_conn_param* parameters) {
    Lock held = HAWSER_TRY(lock());
    kernel::Frame<commands::Connect> request{.body = {.id = handle_, .ece = ece_.local}};
    HAWSER_TRY(fill_parameters(parameters, connect_prefix_, request.body.parameters));
    HAWSER_TRY(verbs::send_handshake(traits(), [&] { return kernel::execute(fd(), request); }));
    stage_ = Stage::connecting;
    return complete(held);
}

base::Status Id::accept(const rdma_conn_param* parameters) {
    Lock held = HAWSER_TRY(lock());
    if (stage_ != Stage::requested) {
        return base::Errno{EINVAL};
    }
    kernel::Frame<commands::Accept> reply{
        .body = {.uid = reinterpret_cast<uintptr_t>(this), .id = handle_, .ece = ece_.answer()}};
    HAWSER_TRY(fill_parameters(parameters, {}, reply.body.parameters));
    if (qp != nullptr && !is_datagram()) {
        HAWSER_TRY(make_qp_ready(&reply.body.parameters));
    }
    const base::Status sent = verbs::send_handshake(traits(), [&] { return kernel::execute(fd(), reply); });
    if (!sent) {
        static_cast<void>(stop_qp());
        return sent;
    }
    if (is_datagram()) {  // no event follows
        stage_ = Stage::ended;
        drop_event();
        return {};
    }
    stage_ = Stage::connecting;
    return complete(held);
}

base::Status Id::reject(const void* data, uint8_t size, RejectReason reason) {
    const Lock held = HAWSER_TRY(lock());
    if (stage_ == Stage::idle || stage_ == Stage::listening) {
        return base::Errno{EINVAL};
    }
    commands::Reject command{.id = handle_, .reason = static_cast<uint8_t>(reason)};
    if (data != nullptr) {
        command.private_data_size = size;
        std::memcpy(command.private_data, data, size);
    }
    HAWSER_TRY(verbs::send_handshake(traits(), [&] { return kernel::execute(fd(), command); }));
    if (stage_ != Stage::failed) {
        stage_ = Stage::ended;
    }
    return {};
}

base::Status Id::establish() {
    const Lock held = HAWSER_TRY(lock());
    // The kernel would answer a misplaced call by rejecting the connection.
    if (qp != nullptr || !reply_pending_) {
        return base::Errno{EINVAL};
    }
    return send_ready_to_use();
}

base::Status Id::send_ready_to_use() {
    reply_pending_ = false;
    return kernel::execute(fd(), kernel::Frame<commands::Accept>{.body = {.id = handle_}});
}

base::Status Id::notify(ibv_event_type type) {
    const Lock held = HAWSER_TRY(lock());
    return kernel::execute(fd(), commands::Notify{handle_, type});
}

base::Status Id::disconnect() {
    Lock held = HAWSER_TRY(lock());
    if (port_.fabric == Fabric::unknown || stage_ == Stage::listening) {
        return base::Errno{EINVAL};
    }
    if (qp != nullptr) {
        HAWSER_TRY(verbs::Transition::to(traits().disconnect_state).apply(*qp));
    }
    HAWSER_TRY(kernel::execute(fd(), commands::Disconnect{handle_}));
    // Otherwise no DISCONNECTED is coming, and the wait might never end.
    return stage_ == Stage::connecting && !reply_pending_ ? complete(held) : base::Status{};
}

base::Status Id::set_local_ece(const ibv_ece& offer) {
    const Lock held = HAWSER_TRY(lock());
    if (qp != nullptr || offer.vendor_id == 0 || offer.comp_mask != 0) {
        return base::Errno{EINVAL};
    }
    ece_.local = {offer.vendor_id, offer.options};
    return {};
}

base::Result<ibv_ece> Id::remote_ece() {
    const Lock held = HAWSER_TRY(lock());
    if (qp != nullptr) {
        return base::Errno{EINVAL};
    }
    return ibv_ece{.vendor_id = ece_.remote.vendor_id, .options = ece_.remote.attr_mod};
}

}  // namespace hawser::cm
