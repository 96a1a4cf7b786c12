// The commands of the rdma_cm device that we send. The sizes are the same on every architecture.
#pragma once

#include <rdma/rdma_cma_abi.h>

#include "common/kernel/command.hpp"

namespace hawser::kernel::rdma_cm {

// Old kernels leave this field of a query's reply as we set it.
constexpr uint32_t unknown_device_index = UINT32_MAX;

struct CreateId {
    static constexpr CommandName name{UCMA_CMD_CREATE_ID, "CREATE_ID"};
    using Reply = ucma_abi_create_id_resp;
    uint64_t uid, response;
    uint16_t port_space;
    uint8_t qp_type, reserved[5];
};

struct DestroyId {
    static constexpr CommandName name{UCMA_CMD_DESTROY_ID, "DESTROY_ID"};
    using Reply = ucma_abi_destroy_id_resp;
    uint64_t response;
    uint32_t id, reserved;
};

struct MigrateId {  // written to the new channel
    static constexpr CommandName name{UCMA_CMD_MIGRATE_ID, "MIGRATE_ID"};
    using Reply = ucma_abi_migrate_resp;
    uint64_t response;
    uint32_t id, old_fd;
};

struct SetOption {
    static constexpr CommandName name{UCMA_CMD_SET_OPTION, "SET_OPTION"};
    uint64_t value;
    uint32_t id, level, option, size;
};

struct BindIp {
    static constexpr CommandName name{UCMA_CMD_BIND_IP, "BIND_IP"};
    uint64_t unused;
    sockaddr_in6 address;
    uint32_t id;
};

struct Bind {
    static constexpr CommandName name{UCMA_CMD_BIND, "BIND"};
    uint32_t id;
    uint16_t address_size, reserved;
    sockaddr_storage address;
};

struct ResolveIp {
    static constexpr CommandName name{UCMA_CMD_RESOLVE_IP, "RESOLVE_IP"};
    sockaddr_in6 source, destination;
    uint32_t id, timeout_ms;
};

struct ResolveAddress {
    static constexpr CommandName name{UCMA_CMD_RESOLVE_ADDR, "RESOLVE_ADDR"};
    uint32_t id, timeout_ms;
    uint16_t source_size, destination_size;
    uint32_t reserved;
    sockaddr_storage source, destination;
};

struct ResolveRoute {
    static constexpr CommandName name{UCMA_CMD_RESOLVE_ROUTE, "RESOLVE_ROUTE"};
    uint32_t id, timeout_ms;
};

struct ResolveService {
    static constexpr CommandName name{UCMA_CMD_RESOLVE_IB_SERVICE, "RESOLVE_IB_SERVICE"};
    uint32_t id, reserved;
    ucma_abi_ib_service service;
};

struct QueryRoute {
    static constexpr CommandName name{UCMA_CMD_QUERY_ROUTE, "QUERY_ROUTE"};
    using Reply = ucma_abi_query_route_resp;
    uint64_t response;
    uint32_t id, reserved;
};

struct Query {
    static constexpr CommandName name{UCMA_CMD_QUERY, "QUERY"};
    using Reply = ucma_abi_query_addr_resp;  // for UCMA_QUERY_ADDR
    uint64_t response;
    uint32_t id, option;
};

struct InitQpAttr {
    static constexpr CommandName name{UCMA_CMD_INIT_QP_ATTR, "INIT_QP_ATTR"};
    using Reply = ib_uverbs_qp_attr;
    uint64_t response;
    uint32_t id, state;
};

struct Listen {
    static constexpr CommandName name{UCMA_CMD_LISTEN, "LISTEN"};
    uint32_t id, backlog;
};

struct Connect {
    static constexpr CommandName name{UCMA_CMD_CONNECT, "CONNECT"};
    ucma_abi_conn_param parameters;
    uint32_t id, reserved;
    ucma_abi_ece ece;
};

struct Accept {  // without valid parameters, the active side's "ready to use"
    static constexpr CommandName name{UCMA_CMD_ACCEPT, "ACCEPT"};
    uint64_t uid;
    ucma_abi_conn_param parameters;
    uint32_t id, reserved;
    ucma_abi_ece ece;
};

struct Reject {
    static constexpr CommandName name{UCMA_CMD_REJECT, "REJECT"};
    uint32_t id;
    uint8_t private_data_size, reason, reserved[2];
    uint8_t private_data[RDMA_MAX_PRIVATE_DATA];
};

struct Notify {
    static constexpr CommandName name{UCMA_CMD_NOTIFY, "NOTIFY"};
    uint32_t id, event;
};

struct Disconnect {
    static constexpr CommandName name{UCMA_CMD_DISCONNECT, "DISCONNECT"};
    uint32_t id;
};

struct GetEvent {
    static constexpr CommandName name{UCMA_CMD_GET_EVENT, "GET_EVENT"};
    using Reply = ucma_abi_event_resp;
    uint64_t response;
};

struct WriteEvent {
    static constexpr CommandName name{UCMA_CMD_WRITE_CM_EVENT, "WRITE_CM_EVENT"};
    uint32_t id, reserved, event, status;
    uint64_t argument;
    uint8_t padding[296];
};

struct JoinIpMulticast {
    static constexpr CommandName name{UCMA_CMD_JOIN_IP_MCAST, "JOIN_IP_MCAST"};
    using Reply = ucma_abi_create_id_resp;
    uint64_t response, uid;
    sockaddr_in6 address;
    uint32_t id;
};

struct JoinMulticast {
    static constexpr CommandName name{UCMA_CMD_JOIN_MCAST, "JOIN_MCAST"};
    using Reply = ucma_abi_create_id_resp;
    uint64_t response, uid;
    uint32_t id;
    uint16_t address_size, join_flags;
    sockaddr_storage address;
};

struct LeaveMulticast {
    static constexpr CommandName name{UCMA_CMD_LEAVE_MCAST, "LEAVE_MCAST"};
    using Reply = ucma_abi_destroy_id_resp;
    uint64_t response;
    uint32_t group, reserved;
};

static_assert(sizeof(CreateId) == 24 && sizeof(BindIp) == 40 && sizeof(Bind) == 136);
static_assert(sizeof(ResolveIp) == 64 && sizeof(ResolveAddress) == 272 && sizeof(ResolveService) == 88);
static_assert(sizeof(Connect) == 288 && sizeof(Accept) == 296 && sizeof(Reject) == 264);
static_assert(sizeof(WriteEvent) == 320 && sizeof(JoinIpMulticast) == 48 && sizeof(JoinMulticast) == 152);
static_assert(sizeof(QueryRoute::Reply) == 208 && sizeof(Query::Reply) == 280);
static_assert(sizeof(GetEvent::Reply) == 336 && sizeof(InitQpAttr::Reply) == 144);

// For commands that only recent kernels have. An unknown command and a bad argument both give
// EINVAL, but only a kernel that knows the command goes on to miss an id that can't exist.
template <class Command>
base::Status execute_if_supported(int fd, Command command) {
    const base::Status status = execute(fd, command);
    command.id = UINT32_MAX;
    if (status.error() == EINVAL && execute(fd, command).error() == EINVAL) {
        return base::Errno{EOPNOTSUPP};
    }
    return status;
}

}  // namespace hawser::kernel::rdma_cm
