// Taking an id's QP through INIT, RTR and RTS, in three moves: each is a firmware command on a card.
#include "common/kernel/rdma_cm_commands.hpp"
#include "librdmacm/cm/id.hpp"

namespace hawser::cm {

namespace commands = kernel::rdma_cm;
using verbs::Transition;

base::Result<Transition> Id::transition_to(ibv_qp_state state) {
    const Lock held = HAWSER_TRY(lock());
    return Transition::from_kernel(
        HAWSER_TRY(kernel::execute(fd(), commands::InitQpAttr{0, handle_, state})));
}

// On RoCE a new QP needs nothing from the kernel: there is one partition, at index 0. Once there is a
// peer it does, for the rights to grant.
bool Id::knows_init() const {
    return port_.fabric == Fabric::roce && !is_datagram() && stage_ != Stage::requested &&
           stage_ != Stage::connecting;
}

base::Result<Transition> Id::init_transition() {
    const bool kernel_cannot_tell = Process::get().kernel_abi() == 3;
    if (!knows_init() && !kernel_cannot_tell) {
        return Transition::from_kernel(
            HAWSER_TRY(kernel::execute(fd(), commands::InitQpAttr{0, handle_, IBV_QPS_INIT})));
    }
    Transition init = Transition::to(IBV_QPS_INIT);
    init.mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    init.attributes.port_num = port_num;
    init.attributes.qkey = RDMA_UDP_QKEY;
    if (!knows_init()) {
        const int index = ibv_get_pkey_index(verbs, port_num, route.addr.addr.ibaddr.pkey);
        if (index < 0) {
            return base::Errno{EINVAL};
        }
        init.attributes.pkey_index = static_cast<uint16_t>(index);
    }
    return init;
}

base::Status Id::prepare_qp(ibv_qp& created) {
    HAWSER_TRY(ece_.read_local(created));
    HAWSER_TRY(ece_.apply_request(created));
    const Transition init = HAWSER_TRY(init_transition());
    HAWSER_TRY(init.apply(created));
    if (is_datagram()) {
        HAWSER_TRY(Transition::to(IBV_QPS_RTR).apply(created));
        Transition ready = Transition::to(IBV_QPS_RTS);
        ready.mask |= IBV_QP_SQ_PSN;
        HAWSER_TRY(ready.apply(created));
    }
    return ece_.remote.vendor_id != 0 ? ece_.read_local(created) : base::Status{};
}

base::Status Id::make_qp_ready(const rdma_conn_param* accepted) {
    const auto ask = [&](ibv_qp_state state) { return commands::InitQpAttr{0, handle_, state}; };
    // INIT is asked for even on RoCE, because the rights that a kernel grants grow with its version.
    const auto answers = HAWSER_TRY(
        kernel::execute_together(fd(), std::array{ask(IBV_QPS_INIT), ask(IBV_QPS_RTR), ask(IBV_QPS_RTS)}));
    const Transition init = Transition::from_kernel(answers[0]);
    Transition receiving = Transition::from_kernel(answers[1]);
    Transition sending = Transition::from_kernel(answers[2]);
    if (accepted != nullptr) {
        receiving.attributes.max_dest_rd_atomic = accepted->responder_resources;
        sending.attributes.max_rd_atomic = accepted->initiator_depth;
    }
    if (port_.fabric == Fabric::infiniband) {
        constexpr int stray_ethernet_bits = 0xE00000;  // which old kernels set, and then refuse
        receiving.mask &= ~stray_ethernet_bits;
    }
    // The program may have stored a QP of its own in the id, or reset ours. On InfiniBand the path
    // may also start at the card's other port, to which only a move to INIT takes the QP.
    const bool other_port = port_.fabric == Fabric::infiniband && init.attributes.port_num != port_num;
    if (qp == prepared_qp_ && qp->state == IBV_QPS_INIT && !other_port) {
        receiving.absorb_init(init);
    } else {
        HAWSER_TRY(init.apply(*qp));
    }
    HAWSER_TRY(receiving.apply(*qp));
    return sending.apply(*qp);
}

base::Status Id::stop_qp() {
    return qp != nullptr ? Transition::to(IBV_QPS_ERR).apply(*qp) : base::Status{};
}

}  // namespace hawser::cm
