// Making sockets, connecting them, and their names and options.
#include "preload/libc.hpp"
#include "preload/rsockets/calls.hpp"
#include "preload/tcp/descriptors.hpp"
#include "preload/tcp/hand_over.hpp"
#include "preload/tcp/options.hpp"
#include "preload/tcp/slots.hpp"

namespace hawser::preload {
namespace {

int accept_from(int listener, sockaddr* address, socklen_t* length, int flags, Callback<int()> plain) {
    if (!rsockets::route_of(listener).is_ordinary()) {
        return rsockets::accept_from(listener, address, length, flags, plain);
    }
    const int fd = tcp::open_descriptor(plain);
    tcp::note_accepted(listener, fd);
    return fd;
}

}  // namespace

HAWSER_INTERPOSE(int, socket, int domain, int type, int protocol) {
    const auto plain = [&] { return libc::socket(domain, type, protocol); };
    if (rsockets::is_chosen()) {
        return rsockets::open_socket(domain, type, protocol, plain);
    }
    const int fd = tcp::open_descriptor(plain);
    tcp::note_socket(fd, domain, type, protocol);
    return fd;
}

HAWSER_INTERPOSE(int, bind, int fd, const sockaddr* address, socklen_t length) {
    return rsockets::bind_socket(fd, address, length, [&] { return libc::bind(fd, address, length); });
}

HAWSER_INTERPOSE(int, listen, int fd, int backlog) {
    tcp::note_listener(fd);
    return rsockets::listen_on(fd, backlog, [&] { return libc::listen(fd, backlog); });
}

HAWSER_INTERPOSE(int, accept4, int fd, sockaddr* address, socklen_t* length, int flags) {
    return accept_from(fd, address, length, flags, [&] { return libc::accept4(fd, address, length, flags); });
}

HAWSER_INTERPOSE(int, accept, int fd, sockaddr* address, socklen_t* length) {
    return accept_from(fd, address, length, 0, [&] { return libc::accept(fd, address, length); });
}

HAWSER_INTERPOSE(int, connect, int fd, const sockaddr* address, socklen_t length) {
    tcp::before_connect(fd, length >= sizeof(sa_family_t) ? address : nullptr);
    return rsockets::connect_socket(fd, address, length, [&] { return libc::connect(fd, address, length); });
}

HAWSER_INTERPOSE(int, shutdown, int fd, int how) {
    const auto plain = [&] { return libc::shutdown(fd, how); };
    const tcp::SocketRef ref = tcp::find_socket(fd);
    return ref ? tcp::shut_down(ref, how, plain) : rsockets::shut_down(fd, how, plain);
}

HAWSER_INTERPOSE(int, getsockname, int fd, sockaddr* address, socklen_t* length) {
    return rsockets::name_of(fd, rsockets::End::local, address, length,
                             [&] { return libc::getsockname(fd, address, length); });
}

HAWSER_INTERPOSE(int, getpeername, int fd, sockaddr* address, socklen_t* length) {
    return rsockets::name_of(fd, rsockets::End::peer, address, length,
                             [&] { return libc::getpeername(fd, address, length); });
}

HAWSER_INTERPOSE(int, setsockopt, int fd, int level, int name, const void* value, socklen_t length) {
    const auto plain = [&] { return libc::setsockopt(fd, level, name, value, length); };
    const tcp::SocketRef ref = tcp::find_socket(fd);
    const int result = ref ? tcp::set_option(ref, level, name, plain)
                           : rsockets::set_option(fd, level, name, value, length, plain);
    if (result == 0) {
        tcp::note_listener_option(fd, level, name);
    }
    return result;
}

HAWSER_INTERPOSE(int, getsockopt, int fd, int level, int name, void* value, socklen_t* length) {
    const auto plain = [&] { return libc::getsockopt(fd, level, name, value, length); };
    const tcp::SocketRef ref = tcp::find_socket(fd);
    return ref ? tcp::get_option(ref, level, name, value, length, plain)
               : rsockets::get_option(fd, level, name, value, length, plain);
}

HAWSER_WRAP(int, sockatmark, (int fd), {
    tcp::keep_on_tcp(fd, "the program uses urgent data");
    return next(fd);
})

}  // namespace hawser::preload
