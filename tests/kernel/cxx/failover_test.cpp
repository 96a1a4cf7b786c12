// Listeners on the address of a bond whose two members have an RDMA device each. Needs root.
#include <rdma/rdma_cma.h>

#include <hawser/mesh.hpp>
#include <hawser/messages.hpp>

#include "kernel/cxx/fixtures.hpp"
#include "support/bond.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

std::string device_of(const rdma_cm_id* id) {
    return id != nullptr && id->verbs != nullptr ? id->verbs->device->name : "";
}

// Also waits until the id, which the loop may replace, has followed.
template <class Handle>
void fail_over(Loop& loop, const Handle& handle, int member) {
    bond::make_active(member);
    assert_true(eventually([&] {
        loop.run(5ms);
        return device_of(handle.native_id()) == "rxe_m" + std::to_string(member);
    }));
}

void expect_connection(Loop& loop, Listener& listener) {
    auto connecting = connect(loop, listener.local_address().to_string(), plenty);
    const Connection server = listener.next(plenty).get().accept(plenty).get();
    assert_true(connecting.get().is_open());
}

void follow_there_and_back() {
    Loop loop;
    Listener listener = listen(loop, std::string{bond::host} + ":0", plenty).get();
    for (const int member : {1, 0, 1}) {
        fail_over(loop, listener, member);
        expect_connection(loop, listener);
    }
}

}  // namespace

TEST(a_listener_follows_a_bond_that_changes_its_mac) {
    bond::run("active", 2, follow_there_and_back);
}

TEST(a_listener_follows_a_bond_that_keeps_its_mac) {
    bond::run("none", 2, follow_there_and_back);
}

TEST(a_listener_keeps_trying_while_its_address_has_no_device) {
    bond::run("active", 1, [] {
        Loop loop;
        Listener listener = listen(loop, fresh_address(bond::host), plenty).get();
        bond::make_active(1);
        expect_error(listener.next(5s).wait(), std::errc::timed_out);  // longer than its quick checks last
        bond::add_device(1);
        assert_true(eventually([&] { return loop.run(5ms), device_of(listener.native_id()) == "rxe_m1"; }));
        expect_connection(loop, listener);
    });
}

TEST(link_listeners_and_a_mesh_follow_a_bond) {
    bond::run("active", 2, [] {
        Loop loop;
        const NodeList nodes{fresh_address(bond::host), fresh_address(bond::host), fresh_address(bond::host)};
        Mesh middle = Mesh::join(loop, nodes, 1, plenty).get();  // one of the others dials it
        MessageListener listener = Messages::listen(loop, fresh_address(bond::host), plenty).get();
        bond::make_active(1);
        assert_true(eventually([] { return bond::is_served_by(1); }));

        Result<Messages> client = Messages{};
        assert_true(eventually([&] {
            client = Messages::connect(loop, listener.local_address().to_string(), plenty).wait();
            return client.has_value();
        }));
        client->send("moved", plenty).get();
        assert_true(listener.accept(plenty).get().receive(plenty).get().chars() == "moved");

        const Mesh first = Mesh::join(loop, nodes, 0, plenty).get();
        const Mesh last = Mesh::join(loop, nodes, 2, plenty).get();
        assert_true(eventually([&] { return loop.run(5ms), middle.status(0) && middle.status(2); }, plenty));
    });
}

TEST(a_datagram_endpoint_follows_a_bond_with_its_receives_and_groups) {
    bond::run("active", 2, [] {
        Loop loop;
        DatagramEndpoint server = open_datagram(loop, fresh_address(bond::host), plenty).get();
        const MulticastGroup group = server.join("239.1.2.9", plenty).get();
        const Destination stale = server.resolve(server.local_address().to_string(), plenty).get();
        std::array<std::byte, 8> bytes{};
        auto receiving = server.receive(bytes, plenty);

        fail_over(loop, server, 1);
        DatagramEndpoint client = open_datagram(loop, fresh_address(bond::host), plenty).get();
        client.send(client.resolve(server.local_address().to_string(), plenty).get(), "moved", plenty).get();
        assert_int_equal(receiving.get().size, 5);
        expect_error(server.send(stale, "x", plenty).wait(), std::errc::destination_address_required,
                     "another device");
        assert_true(eventually([&] { return loop.run(5ms), group.destination().qp_number() != 0; }));
        server.send(group.destination(), "all", plenty).get();
    });
}
