// Connects while a stand-in for ibacm says nothing. Needs root, to make its socket.
#include <sys/un.h>

#include "sockets.hpp"

using namespace hawser::test;

// The service thread asks for both routes, so it can't have waited for the first.
TEST(a_silent_ibacm_does_not_hold_up_the_service_thread) {
    const sockaddr_un name{AF_UNIX, "/run/ibacm.sock"};
    const int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(name.sun_path);
    assert_ok(bind(daemon, reinterpret_cast<const sockaddr*>(&name), sizeof name));
    assert_ok(listen(daemon, 8));
    Listener door = rs.listener();
    const int clients[] = {rs.stream(SOCK_NONBLOCK), rs.stream(SOCK_NONBLOCK)};
    for (const int fd : clients) {
        assert_errno(rconnect(fd, door.address, door.address.length), EINPROGRESS);
    }
    const int first = accept(daemon, nullptr, nullptr);
    const bool asked_again = kernel.await(daemon, POLLIN, 5000) != 0;
    unlink(name.sun_path);
    assert_true(asked_again);
    assert_int_equal(kernel.await(first, POLLRDHUP, 0), 0);
    for (const int fd : clients) {
        assert_int_equal(rs.await(fd, POLLOUT), POLLOUT);
    }
}
