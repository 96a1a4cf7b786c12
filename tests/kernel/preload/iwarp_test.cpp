// iWARP shares TCP's ports, so trying it would send its handshake to plain servers.
#include <unistd.h>

#include "kernel/preload/sockets.hpp"

namespace hawser::test {

TEST(tcp_is_used_and_a_plain_server_sees_nothing_else) {
    setenv("HAWSER_LOG", "info", 1);
    const uint16_t ports[] = {fresh_port(), fresh_port()};
    const std::string log = stderr_of([&] {
        const int listeners[] = {listen_on(ports[0]), plain_listen_on(ports[1])};
        for (const int index : {0, 1}) {
            const int client = connect_to(ports[index]);
            assert_false(uses_rdma(client));
            put(client, "only this");
            close(client);
            assert_true(get_all(accept_from(listeners[index])) == "only this");
            assert_int_equal(events_of(listeners[index], POLLIN, 0), 0);
        }
    });
    assert_contains(log, "uses TCP: iWARP shares TCP's ports");
}

TEST(rdma_is_used_when_mandatory) {
    setenv("HAWSER_PRELOAD", "require", 1);
    const Pair pair;
    put(pair.client, "over iWARP");
    close(pair.client);
    assert_true(get_all(pair.server) == "over iWARP");
}

}  // namespace hawser::test
