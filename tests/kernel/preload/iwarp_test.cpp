// iWARP shares TCP's ports, so trying it would send its handshake to plain servers.
#include <unistd.h>

#include "kernel/preload/sockets.hpp"

namespace hawser::test {

TEST(a_busy_connection_stays_on_tcp) {
    setenv("HAWSER_LOG", "info", 1);
    const std::string log = stderr_of([&] {
        const uint16_t port = fresh_port();
        const int listener = listen_on(port);
        const int client = connect_to(port);
        assert_stays_on_tcp(client, accept_from(listener));
    });
    assert_contains(log, "stays on TCP: iWARP shares TCP's ports");
}

TEST(rdma_is_used_when_mandatory) {
    setenv("HAWSER_PRELOAD", "require", 1);
    const Pair pair;
    put(pair.client, "over iWARP");
    close(pair.client);
    assert_true(get_all(pair.server) == "over iWARP");
}

}  // namespace hawser::test
