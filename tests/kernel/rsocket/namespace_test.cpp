// A socket belongs to the network namespace of the thread that created it. Needs root.
#include "sockets.hpp"

using namespace hawser::test;

namespace {

// In a namespace with no address at all.
void elsewhere(const std::function<void()>& body) {
    std::thread{[&] {
        assert_ok(unshare(CLONE_NEWNET));
        body();
    }}.join();
}

}  // namespace

TEST_BOTH(sockets_work_from_another_namespace) {
    Listener door{s.stream(), {address_a(), fresh_port()}};
    s.set(door.fd, SOL_SOCKET, SO_REUSEADDR, 1);
    const int client = s.stream();
    elsewhere([&] {
        assert_errno(s.connect(client, door.address, door.address.length), ECONNREFUSED);
        assert_ok(s.bind(door.fd, door.address, door.address.length));
        assert_ok(s.listen(door.fd, 1));
        assert_ok(s.connect(client, door.address, door.address.length));
        s.put(client, "x");
        assert_bytes(s.take(s.accepted(door), 1), "x");
    });
}

TEST_BOTH(a_socket_from_another_namespace_does_not_reach_this_one) {
    Listener door = s.listener();
    int client = -1;
    elsewhere([&] { client = s.stream(); });
    assert_int_equal(s.connect(client, door.address, door.address.length), -1);
    assert_int_equal(s.await(door.fd, POLLIN, 0), 0);
}

TEST(datagrams_move_to_rdma_from_another_namespace) {
    if (on_iwarp()) {
        skip_test("iWARP has no UD queue pairs");
    }
    Listener server{rsocket(AF_INET, SOCK_DGRAM, 0), {address_a(), fresh_port()}};
    const int client = rsocket(AF_INET, SOCK_DGRAM, 0);
    elsewhere([&] {
        assert_ok(rbind(server.fd, server.address, server.address.length));
        assert_true(eventually([&] { return arrives_over_rdma(client, server); }));
    });
}

TEST(sockets_of_one_namespace_share_one_descriptor_for_it) {
    assert_ok(rclose(rs.stream()));
    const int before = open_descriptors();
    const int fds[] = {rs.stream(), rs.stream(), rs.stream()};
    assert_int_equal(open_descriptors(), before + 3 + 1);
    for (const int fd : fds) {
        assert_ok(rclose(fd));
    }
    assert_int_equal(open_descriptors(), before);
}
