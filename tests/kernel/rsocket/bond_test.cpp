// Sockets at the address of a bond that fails over to another device. Needs root.
#include "support/bond.hpp"

#include "sockets.hpp"

using namespace hawser::test;

namespace {

void fail_over_to(int member) {
    bond::make_active(member);
    assert_true(eventually([&] { return bond::is_served_by(member); }));
}

void await_listener_on(int member) {
    assert_true(eventually([&] {
        return !shell("rdma resource show cm_id link rxe_m" + std::to_string(member) + " state LISTEN")
                    .empty();
    }));
}

void expect_connection(const Listener& door) {
    check_transfer({rs.connected(door.address), rs.accepted(door)}, 10, 10);
}

void follow_there_and_back() {
    const Listener door = rs.listener(bond::host);
    for (const int member : {1, 0}) {
        fail_over_to(member);
        await_listener_on(member);
        expect_connection(door);
    }
}

}  // namespace

TEST(a_listener_follows_a_bond_that_changes_its_mac) {
    bond::run("active", 2, follow_there_and_back);
}

TEST(a_listener_follows_a_bond_that_keeps_its_mac) {
    bond::run("none", 2, follow_there_and_back);
}

TEST(a_listener_keeps_its_port_and_backlog_until_the_address_can_be_bound) {
    bond::run("active", 1, [] {
        const Listener door{stream_at(bond::host), {bond::host, 0}};
        assert_ok(rlisten(door.fd, 5));
        const SocketAddress address = rs.name_of(door.fd);
        rs.put(rs.connected(address), "early");
        assert_int_equal(rs.await(door.fd, POLLIN), POLLIN);
        bond::make_active(1);
        assert_true(eventually([] { return !bond::is_served_by(0); }));
        bond::add_device(1);
        await_listener_on(1);
        rs.put(rs.connected(address), "late");
        assert_bytes(rs.take(rs.accepted(door), 5), "early");
        assert_bytes(rs.take(rs.accepted(door), 4), "late");
    });
}

TEST(a_listener_follows_a_bond_in_its_own_namespace) {
    bond::run("none", 2, [] {
        Listener door{rs.stream(), {bond::host, fresh_port()}};
        std::thread{[&] {  // the service thread starts here too
            assert_ok(unshare(CLONE_NEWNET));
            assert_ok(rbind(door.fd, door.address, door.address.length));
            assert_ok(rlisten(door.fd, 1));
        }}
            .join();
        fail_over_to(1);
        await_listener_on(1);
        expect_connection(door);
    });
}

TEST(sockets_that_were_bound_before_a_failover_work_after_it) {
    bond::run("none", 2, [] {
        const int client = stream_at(bond::host);
        const int listener = stream_at(bond::host);
        Listener door{listener, rs.name_of(listener)};
        fail_over_to(1);
        assert_ok(rlisten(door.fd, 1));
        await_listener_on(1);
        assert_ok(rconnect(client, door.address, door.address.length));
        check_transfer({client, rs.accepted(door)}, 10, 10);
    });
}

TEST(datagrams_follow_a_bond) {
    bond::run("none", 2, [] {
        const Listener server = bound_datagram(rs, bond::host);
        const int client = bound_datagram(rs, bond::host).fd;
        assert_true(eventually([&] { return arrives_over_rdma(client, server); }));
        fail_over_to(1);
        assert_true(eventually([] { return shell("rdma resource show cm_id link rxe_m0").empty(); }));
        assert_true(eventually([&] { return arrives_over_rdma(client, server); }));
    });
}
