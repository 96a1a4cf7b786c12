#include "librdmacm/cm/event.hpp"

#include <cstring>
#include <iterator>

#include "common/verbs/kernel_formats.hpp"
#include "librdmacm/cm/process.hpp"

namespace hawser::cm {
namespace {

constexpr uint32_t no_event_yet = UINT32_MAX;

}  // namespace

IdEvent::IdEvent() : rdma_cm_event{} {
    raw_.event = no_event_yet;
}

IdEvent::~IdEvent() {
    if (holder_ != nullptr && holder_->event == this) {
        holder_->event = nullptr;
    }
    settle();
}

const char* IdEvent::name_of(unsigned type) {
    static constexpr const char* names[] = {
        "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",        "RDMA_CM_EVENT_ROUTE_RESOLVED",
        "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST",   "RDMA_CM_EVENT_CONNECT_RESPONSE",
        "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",       "RDMA_CM_EVENT_REJECTED",
        "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",      "RDMA_CM_EVENT_DEVICE_REMOVAL",
        "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR",   "RDMA_CM_EVENT_ADDR_CHANGE",
        "RDMA_CM_EVENT_TIMEWAIT_EXIT",  "RDMA_CM_EVENT_ADDRINFO_RESOLVED", "RDMA_CM_EVENT_ADDRINFO_ERROR",
    };
    return type < std::size(names) ? names[type] : "UNKNOWN EVENT";
}

base::Status IdEvent::outcome() const {
    if (event == RDMA_CM_EVENT_DEVICE_REMOVAL) {  // whose status is 0
        return base::Errno{ENODEV};
    }
    if (status != 0 && event == RDMA_CM_EVENT_REJECTED) {
        return base::Errno{ECONNREFUSED};
    }
    return base::Errno{status < 0 ? -status : status};
}

bool IdEvent::was_filled() const {
    return raw_.event != no_event_yet;
}

uint64_t IdEvent::argument() const {
    uint64_t value = 0;
    std::memcpy(&value, raw_.param.arg32, sizeof value);
    return value;
}

void IdEvent::show_parameters(bool datagram) {
    if (datagram) {
        const ucma_abi_ud_param& from = raw_.param.ud;
        param.ud.private_data = from.private_data_len > 0 ? from.private_data : nullptr;
        param.ud.private_data_len = from.private_data_len;
        param.ud.qp_num = from.qp_num;
        param.ud.qkey = from.qkey;
        ibv_copy_ah_attr_from_kern(&param.ud.ah_attr, &from.ah_attr);
        return;
    }
    const ucma_abi_conn_param& from = raw_.param.conn;
    param.conn = {
        .private_data = from.private_data_len > 0 ? from.private_data : nullptr,
        .private_data_len = from.private_data_len,
        .responder_resources = from.responder_resources,
        .initiator_depth = from.initiator_depth,
        .flow_control = from.flow_control,
        .retry_count = from.retry_count,
        .rnr_retry_count = from.rnr_retry_count,
        .srq = from.srq,
        .qp_num = from.qp_num,
    };
}

void IdEvent::fail_as(rdma_cm_event_type type, base::Status cause) {
    if (!cause) {
        event = type;
        status = -cause.error();
    }
}

void IdEvent::charge(base::EventCount& id_count, base::EventCount* group_count) {
    id_count_ = &id_count;
    group_count_ = group_count;
    generation_ = Process::generation();
    for (base::EventCount* count : {id_count_, group_count_}) {
        if (count != nullptr) {
            count->handed_out(raw_.event);
        }
    }
}

// The group goes first, since destroying the id frees its groups.
void IdEvent::settle() {
    for (base::EventCount* count :
         {std::exchange(group_count_, nullptr), std::exchange(id_count_, nullptr)}) {
        // In a forked child nobody waits for the count, and its lock may have been held at the fork.
        if (count != nullptr && generation_ == Process::generation()) {
            count->acknowledge(raw_.event);
        }
    }
}

}  // namespace hawser::cm
