#include "unit/cm/scripted_kernel.hpp"

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "support/test.hpp"

extern "C" ssize_t __real_write(int fd, const void* bytes, size_t size);
extern "C" int __real_open64(const char* path, int flags, ...);

namespace hawser::test {
namespace {

std::set<int> scripted_fds;

uint32_t number_of(const std::string& frame) {
    uint32_t number = 0;
    memcpy(&number, frame.data(), sizeof number);
    return number;
}

template <class Reply>
Reply& reply_at(uint64_t response) {
    return *reinterpret_cast<Reply*>(static_cast<uintptr_t>(response));
}

// Runs one command as the kernel would: 0, or an errno.
class Interpreter {
public:
    Interpreter(ScriptedKernel& kernel, uint32_t number) : kernel_(kernel), number_(number) {}

    int run() {
        switch (number_) {
            case UCMA_CMD_CREATE_ID: {
                const auto command = frame<ucma_abi_create_id>();
                kernel_.ids[reply_at<uint32_t>(command.response) = kernel_.next_handle++].uid = command.uid;
                return 0;
            }
            case UCMA_CMD_DESTROY_ID: {
                const auto command = frame<ucma_abi_destroy_id>();
                reply_at<uint32_t>(command.response) = kernel_.ids.at(command.id).events_reported;
                std::erase_if(kernel_.events, [&](const auto& event) { return event.first == command.id; });
                kernel_.ids.erase(command.id);
                return 0;
            }
            case UCMA_CMD_BIND_IP: {
                const auto command = frame<ucma_abi_bind_ip>();
                memcpy(&kernel_.ids.at(command.id).source, &command.addr, sizeof command.addr);
                return 0;
            }
            case UCMA_CMD_BIND:
                kernel_.ids.at(frame<ucma_abi_bind>().id).source = frame<ucma_abi_bind>().addr;
                return 0;
            case UCMA_CMD_RESOLVE_IP:
                return raise(frame<ucma_abi_resolve_ip>().id, RDMA_CM_EVENT_ADDR_RESOLVED);
            case UCMA_CMD_RESOLVE_ADDR: {
                const auto command = frame<ucma_abi_resolve_addr>();
                kernel_.ids.at(command.id).source = command.src_addr;
                kernel_.ids.at(command.id).destination = command.dst_addr;
                return raise(command.id, RDMA_CM_EVENT_ADDR_RESOLVED);
            }
            case UCMA_CMD_RESOLVE_ROUTE:
                return route(frame<ucma_abi_resolve_route>().id);
            case UCMA_CMD_SET_OPTION:
                return route(frame<ucma_abi_set_option>().id);
            case UCMA_CMD_CONNECT:
                return raise(frame<ucma_abi_connect>().id, RDMA_CM_EVENT_CONNECT_RESPONSE);
            case UCMA_CMD_ACCEPT:
                return accept(frame<ucma_abi_accept>());
            case UCMA_CMD_QUERY_ROUTE:
                return query_route(frame<ucma_abi_query>());
            case UCMA_CMD_QUERY:
                return query(frame<ucma_abi_query>());
            case UCMA_CMD_INIT_QP_ATTR:
                return init_qp_attr(frame<ucma_abi_init_qp_attr>());
            case UCMA_CMD_GET_EVENT:
                return get_event(frame<ucma_abi_get_event>());
            case UCMA_CMD_RESOLVE_IB_SERVICE:
                return raise(frame<ucma_abi_resolve_ib_service>().id, RDMA_CM_EVENT_ADDRINFO_RESOLVED);
            case UCMA_CMD_WRITE_CM_EVENT: {
                const auto command = frame<ucma_abi_write_cm_event>();
                kernel_.queue_event(command.id, command.event, command.param.arg);
                kernel_.events.back().second.status = command.status;
                return 0;
            }
            default:
                return 0;
        }
    }

private:
    template <class Frame>
    [[nodiscard]] Frame frame() const {
        return kernel_.latest<Frame>(number_);
    }

    int raise(uint32_t handle, uint32_t type) {
        kernel_.queue_event(handle, type);
        return 0;
    }

    int route(uint32_t handle) {
        kernel_.ids.at(handle).routed = true;
        return raise(handle, RDMA_CM_EVENT_ROUTE_RESOLVED);
    }

    int accept(const ucma_abi_accept& command) {
        if (command.conn_param.valid == 0) {
            return 0;
        }
        raise(command.id, RDMA_CM_EVENT_ESTABLISHED);
        kernel_.ids.at(command.id).uid = command.uid;
        if (kernel_.abi != 3) {  // where the event could overtake the uid
            kernel_.events.back().second.uid = command.uid;
        }
        return 0;
    }

    int query_route(const ucma_abi_query& command) {
        const ScriptedKernel::KernelId& id = kernel_.ids.at(command.id);
        auto& reply = reply_at<ucma_abi_query_route_resp>(command.response);
        memcpy(&reply.src_addr, &id.source, sizeof reply.src_addr);
        memcpy(&reply.dst_addr, &id.destination, sizeof reply.dst_addr);
        reply.node_guid = kernel_.guid;
        reply.port_num = 1;
        reply.num_paths = id.routed ? 1 : 0;
        reply.ib_route[0].pkey = htons(0x8002);
        reply.ib_route[0].dlid = htons(9);
        if (kernel_.reports_device_index) {
            reply.ibdev_index = kernel_.device_index;
        }
        return 0;
    }

    int query(const ucma_abi_query& command) {
        if (command.option == UCMA_QUERY_IB_SERVICE) {
            auto& reply = reply_at<ucma_abi_query_ib_service_resp>(command.response);
            reply.num_service_recs = static_cast<uint32_t>(kernel_.services.size());
            const size_t room = (command.out - 8) / sizeof(ucma_user_service_rec);
            std::copy_n(kernel_.services.begin(), std::min(room, kernel_.services.size()),
                        &reply_at<ucma_user_service_rec>(command.response + 8));
            return 0;
        }
        auto& reply = reply_at<ucma_abi_query_addr_resp>(command.response);
        reply.src_addr = kernel_.ids.at(command.id).source;
        reply.dst_addr = kernel_.ids.at(command.id).destination;
        return 0;
    }

    [[nodiscard]] int init_qp_attr(const ucma_abi_init_qp_attr& command) const {
        auto& reply = reply_at<ib_uverbs_qp_attr>(command.response);
        reply.qp_state = command.qp_state;
        reply.qp_attr_mask = IBV_QP_STATE;
        if (command.qp_state == IBV_QPS_INIT) {
            reply.qp_attr_mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
            reply.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
            reply.pkey_index = 5;
            reply.port_num = kernel_.count(UCMA_CMD_CONNECT) > 0 ? kernel_.path_port : 1;
        } else if (command.qp_state == IBV_QPS_RTR) {
            reply.qp_attr_mask |= IBV_QP_AV | 0xE00000;
        }
        return 0;
    }

    int get_event(const ucma_abi_get_event& command) {
        if (kernel_.events.empty()) {
            return EAGAIN;
        }
        ++kernel_.ids.at(kernel_.events.front().first).events_reported;
        reply_at<ucma_abi_event_resp>(command.response) = kernel_.events.front().second;
        kernel_.events.pop_front();
        return 0;
    }

    ScriptedKernel& kernel_;
    uint32_t number_;
};

}  // namespace

ScriptedKernel& ScriptedKernel::get() {
    static ScriptedKernel kernel;
    return kernel;
}

void ScriptedKernel::queue_event(uint32_t handle, uint32_t type, uint64_t argument) {
    ucma_abi_event_resp event{.uid = ids.at(handle).uid, .id = handle, .event = type, .ece = peer_ece};
    memcpy(event.param.arg32, &argument, sizeof argument);
    events.emplace_back(handle, event);
}

void ScriptedKernel::queue_request(uint32_t listener) {
    queue_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    ids[events.back().second.id = next_handle++].routed = true;
}

int ScriptedKernel::count(uint32_t command) const {
    return static_cast<int>(std::count_if(frames.begin(), frames.end(),
                                          [&](const auto& frame) { return number_of(frame) == command; }));
}

const std::string& ScriptedKernel::latest_frame(uint32_t command) const {
    const auto found = std::find_if(frames.rbegin(), frames.rend(),
                                    [&](const auto& frame) { return number_of(frame) == command; });
    assert_true(found != frames.rend());
    return *found;
}

}  // namespace hawser::test

extern "C" {

int __wrap_open64(const char* path, int flags, mode_t mode) {
    using namespace hawser::test;
    const std::string_view name = path;
    if (name == "/dev/infiniband/rdma_cm") {
        return *scripted_fds.insert(__real_open64("/dev/null", flags)).first;
    }
    if (name.ends_with("/misc/rdma_cm/abi_version")) {
        const int file = memfd_create("abi_version", MFD_CLOEXEC);
        const std::string text = std::to_string(ScriptedKernel::get().abi);
        assert_ok(pwrite(file, text.data(), text.size(), 0));
        return file;
    }
    if (name.starts_with("/run/ibacm")) {
        errno = ENOENT;
        return -1;
    }
    return __real_open64(path, flags, mode);
}

int __wrap_socket(int /*family*/, int /*type*/, int /*protocol*/) {  // so there is no ibacm
    errno = EAFNOSUPPORT;
    return -1;
}

int __wrap_nl_connect(void* /*socket*/, int /*protocol*/) {
    return -1;
}

ssize_t __wrap_write(int fd, const void* bytes, size_t size) {
    using namespace hawser::test;
    if (!scripted_fds.contains(fd)) {
        return __real_write(fd, bytes, size);
    }
    ScriptedKernel& kernel = ScriptedKernel::get();
    const uint32_t number = number_of(kernel.frames.emplace_back(static_cast<const char*>(bytes), size));
    assert_int_equal(kernel.latest<ucma_abi_cmd_hdr>(number).in + 8, size);
    errno = number > kernel.last_command ? EINVAL : Interpreter{kernel, number}.run();
    return errno == 0 ? static_cast<ssize_t>(size) : -1;
}

ssize_t __wrap_writev(int fd, const iovec* pieces, int count) {
    ssize_t done = 0;
    for (int index = 0; index < count; ++index) {
        const bool runs = index == 0 || !hawser::test::ScriptedKernel::get().joins_pieces;
        if (runs && __wrap_write(fd, pieces[index].iov_base, pieces[index].iov_len) < 0) {
            break;
        }
        done += static_cast<ssize_t>(pieces[index].iov_len);
    }
    return done > 0 ? done : -1;
}
}
