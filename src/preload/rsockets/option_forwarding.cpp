#include "preload/rsockets/option_forwarding.hpp"

#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <cstring>
#include <utility>

#include "common/base/scope_exit.hpp"
#include "preload/libc.hpp"
#include "preload/settings.hpp"

namespace hawser::preload::rsockets {
namespace {

constexpr socklen_t longest_kept_option = 1024;

// These govern the kernel's ports, or hold pointers or descriptors that won't last.
bool is_kernels_alone(int level, int name) {
    return level == SOL_SOCKET &&
           (name == SO_REUSEADDR || name == SO_REUSEPORT || name == SO_ATTACH_FILTER ||
            name == SO_ATTACH_BPF || name == SO_ATTACH_REUSEPORT_CBPF || name == SO_ATTACH_REUSEPORT_EBPF);
}

bool describes_connection(int level, int name) {
    return (level == SOL_SOCKET && (name == SO_ERROR || name == SO_ACCEPTCONN)) ||
           (level == IPPROTO_TCP && (name == TCP_INFO || name == TCP_MAXSEG));
}

// Calls `use` with the socket's rsocket, or else with one like that which it would get.
template <class Use>
base::Status with_some_rsocket(const SocketRecord& socket, Use use) {
    int rsocket = socket.rsocket;
    if (rsocket < 0) {
        rsocket = HAWSER_TRY(base::from_syscall(::rsocket(socket.family, SOCK_STREAM, 0)));
        copy_options_to_rsocket(socket, rsocket);
    }
    const base::ScopeExit tidy{[&] {
        if (rsocket != socket.rsocket) {
            ::rclose(rsocket);
        }
    }};
    HAWSER_TRY(base::from_syscall(use(rsocket)));
    return {};
}

base::Status answer_int(int answer, void* value, socklen_t* length) {
    std::memcpy(value, &answer, std::min<size_t>(*length, sizeof answer));
    return {};
}

}  // namespace

base::Status set_option(SocketRecord& socket, int level, int name, const void* value, socklen_t length) {
    const auto set_on = [&](int rsocket) { return ::rsetsockopt(rsocket, level, name, value, length); };
    if (level == SOL_RDMA) {
        HAWSER_TRY(with_some_rsocket(socket, set_on));
    } else if (level == SOL_SOCKET && name == SO_ZEROCOPY && !waits_on_kernel(socket)) {
        return base::Errno{EOPNOTSUPP};  // the program would wait for ever to reuse its buffers
    } else {
        HAWSER_TRY(base::from_syscall(libc::setsockopt(socket.fd(), level, name, value, length)));
        low_water_was_set = low_water_was_set || (level == SOL_SOCKET && name == SO_RCVLOWAT);
        if (is_kernels_alone(level, name) && socket.state != State::native) {
            return {};
        }
        if (socket.rsocket >= 0) {
            set_on(socket.rsocket);
        }
    }
    if (socket.state != State::connected && value != nullptr && length <= longest_kept_option) {
        std::erase_if(socket.options,
                      [&](const Option& old) { return old.level == level && old.name == name; });
        socket.options.push_back({level, name, {static_cast<const char*>(value), length}});
    }
    return {};
}

base::Status get_option(SocketRecord& socket, int level, int name, void* value, socklen_t* length) {
    const auto get_from = [&](int rsocket) { return ::rgetsockopt(rsocket, level, name, value, length); };
    if (level == SOL_RDMA || (route_for(socket).is_rsocket() && describes_connection(level, name))) {
        return with_some_rsocket(socket, get_from);
    }
    HAWSER_TRY(base::from_syscall(libc::getsockopt(socket.fd(), level, name, value, length)));
    if (level == SOL_SOCKET && name == SO_ERROR && socket.state == State::failed) {
        enter(socket, State::fresh);
        return answer_int(socket.attempt.error, value, length);
    }
    if (level == SOL_SOCKET && name == SO_ACCEPTCONN && socket.state == State::listening) {
        return answer_int(1, value, length);
    }
    if (level == SOL_SOCKET && name == SO_DOMAIN) {
        return answer_int(socket.family, value, length);
    }
    return {};
}

void copy_options_to_rsocket(const SocketRecord& socket, int rsocket) {
    for (const auto& [name, value] :
         {std::pair{RDMA_SQSIZE, settings().send_queue}, std::pair{RDMA_RQSIZE, settings().receive_queue},
          std::pair{RDMA_INLINE, settings().inline_size}}) {
        if (value != 0) {
            (void)set_rsocket_option(rsocket, SOL_RDMA, name, value);
        }
    }
    for (const Option& option : socket.options) {
        ::rsetsockopt(rsocket, option.level, option.name, option.value.data(),
                      static_cast<socklen_t>(option.value.size()));
    }
}

void inherit_options(SocketRecord& accepted, const SocketRecord& listener) {
    accepted.options = listener.options;
    for (const Option& option : listener.options) {
        const auto length = static_cast<socklen_t>(option.value.size());
        if (option.level != SOL_RDMA && accepted.rsocket >= 0) {
            libc::setsockopt(accepted.fd(), option.level, option.name, option.value.data(), length);
            ::rsetsockopt(accepted.rsocket, option.level, option.name, option.value.data(), length);
        }
    }
}

base::Status set_rsocket_option(int rsocket, int level, int name, int value) {
    HAWSER_TRY(base::from_syscall(::rsetsockopt(rsocket, level, name, &value, sizeof value)));
    return {};
}

int rsocket_option(int rsocket, int level, int name) {
    int value = 0;
    socklen_t length = sizeof value;
    ::rgetsockopt(rsocket, level, name, &value, &length);
    return value;
}

const char* option_against_rdma(const SocketRecord& socket) {
    for (const Option& option : socket.options) {
        if (option.value.find_first_not_of('\0') == std::string::npos) {
            continue;
        }
        if (option.level == SOL_SOCKET &&
            (option.name == SO_BINDTODEVICE || option.name == SO_BINDTOIFINDEX)) {
            return "the socket is bound to an interface";
        }
        if (option.level == SOL_SOCKET && option.name == SO_ZEROCOPY) {
            return "the socket expects the kernel's zero-copy notices";
        }
        if (option.level == IPPROTO_TCP && (option.name == TCP_MD5SIG || option.name == TCP_MD5SIG_EXT)) {
            return "the socket has a TCP signature key";
        }
    }
    return nullptr;
}

}  // namespace hawser::preload::rsockets
