// The machines and answers that the guest can't provide. tests/kernel/diagnose provokes the rest.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <set>

#include "common/base/scope_exit.hpp"
#include "common/diagnose/machine.hpp"
#include "common/diagnose/way.hpp"
#include "common/diagnose/words.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser;
using namespace hawser::diagnose;
using test::SocketAddress;

namespace {

kernel::IpAddress ip(const char* address) {
    return {SocketAddress{address, 0}.storage};
}

kernel::Interface live_interface(const char* name, unsigned index, const char* address) {
    return {.name = name,
            .index = index,
            .enabled = true,
            .carrier = true,
            .addresses = {{ip(address), 24}},
            .mtu = 1500};
}

kernel::GidEntry gid_entry(const char* gid, const char* interface) {
    kernel::GidEntry entry{.interface = interface};
    assert_int_equal(inet_pton(AF_INET6, gid, entry.gid.data()), 1);
    return entry;
}

Machine healthy_machine() {
    const kernel::DeviceRecord device{
        .name = "mlx5_0",
        .verbs_file = kernel::DeviceFile{"/dev/infiniband/uverbs0"},
        .ports = {{1, "ACTIVE", "Ethernet", "eth0", {gid_entry("::ffff:192.0.2.1", "eth0")}}}};
    return {
        .rdma = {.readable = true,
                 .sysfs_mounted = true,
                 .verbs_module = true,
                 .cm_module = true,
                 .devices = {device}},
        .provided = {"mlx5_0"},
        .interfaces = {live_interface("eth0", 2, "192.0.2.1"), live_interface("eth1", 3, "198.51.100.1")}};
}

Diagnosis explain_bind(const Machine& machine, const char* address) {
    SocketAddress local{address, 7471};
    return explain({.step = Step::bind, .error = ENODEV, .local = local}, machine);
}

}  // namespace

#define assert_cause(diagnosis, expected) assert_string_equal(cause_name((diagnosis).cause), #expected)

TEST(every_reject_reason_has_a_name_of_its_own_and_a_fix) {
    std::set<std::string> names;
    for (int reason = 1; reason <= 35; ++reason) {
        if (reason == 34) {  // never assigned
            continue;
        }
        const Diagnosis found =
            explain({.step = Step::connect, .event = RDMA_CM_EVENT_REJECTED, .status = reason});
        assert_true(names.insert(reject_reason_name(reason)).second);
        assert_contains(found.what,
                        "reject reason " + std::to_string(reason) + ", " + reject_reason_name(reason));
        assert_false(found.fix.empty());
        assert_int_equal(found.cause == Cause::rejected, reason != 8 && reason != 28);
    }
    assert_false(names.contains("unknown"));
    assert_string_equal(reject_reason_name(10), "stale connection");
    assert_string_equal(reject_reason_name(26), "invalid MTU");
    assert_string_equal(reject_reason_name(65535), "unknown");
}

TEST(any_failure_gets_one_printable_line) {
    const Machine machine = healthy_machine();
    for (int step = 0; step <= static_cast<int>(Step::disconnect); ++step) {
        for (int event = -1; event <= RDMA_CM_EVENT_INTERNAL; ++event) {
            for (const int code : {INT32_MIN, -4096, -ETIMEDOUT, -1, 0, 1, 6, EINVAL, ENOMEM, INT32_MAX}) {
                const Failure failure{.step = static_cast<Step>(step),
                                      .error = event < 0 ? code : 0,
                                      .event = event < 0 ? std::nullopt : std::optional{event},
                                      .status = code};
                const Diagnosis found = explain(failure, machine);
                assert_false(found.what.empty());
                for (const char letter : found.what + found.fix) {
                    assert_in_range(letter, ' ', '~');
                }
            }
        }
    }
}

TEST(an_address_is_judged_by_the_gid_table) {
    Machine machine = healthy_machine();
    machine.interfaces.push_back(live_interface("vlan7", 4, "203.0.113.1"));
    assert_cause(explain_bind(machine, "203.0.113.1"), no_device_on_interface);
    machine.interfaces.back().lower = 2;
    assert_contains(explain_bind(machine, "203.0.113.1").fix, "the table may be full");
    machine.rdma.devices[0].ports[0].gids.push_back(gid_entry("::ffff:203.0.113.1", "vlan7"));
    assert_cause(explain_bind(machine, "203.0.113.1"), unknown);
    machine.interfaces.back().enabled = false;
    assert_contains(explain_bind(machine, "203.0.113.1").fix, "ip link set vlan7 up");
}

TEST(a_card_serves_a_containers_macvlan_whatever_its_name) {
    Machine machine = healthy_machine();
    machine.interfaces = {live_interface("eth0", 9, "192.0.2.40")};
    machine.port_interfaces[{"mlx5_0", 1}] = 0;
    SocketAddress local{"192.0.2.40", 0};
    assert_cause(way_fault(machine, local, nullptr).value(), no_device_on_interface);
    machine.rdma.devices[0].ports[0].gids.push_back(gid_entry("::ffff:192.0.2.40", "eth0"));
    assert_false(way_fault(machine, local, nullptr) || loss_fault(machine, local, nullptr));
}

TEST(infiniband_without_a_subnet_manager_or_ipoib) {
    Machine machine = healthy_machine();
    machine.rdma.devices[0].ports[0] = {1, "INIT", "InfiniBand"};
    assert_contains(port_fault(machine, all_ports(machine)[0]).value().fix, "opensm");
    assert_contains(unaddressed_port(machine, all_ports(machine)[0]).fix, "ib_ipoib");
}

TEST(ipoib_is_traced_to_its_port_by_the_guid) {
    Machine machine = healthy_machine();
    const kernel::GidEntry entry = gid_entry("fe80::2:c903:1:2", "");
    machine.rdma.devices[0].ports[0] = {1, "INIT", "InfiniBand", "", {entry}};
    auto& hardware = machine.interfaces[1].hardware_address;
    hardware.assign(20, 0);
    assert_cause(explain_bind(machine, "198.51.100.1"), no_device_on_interface);
    std::copy(entry.gid.begin(), entry.gid.end(), hardware.begin() + 4);
    assert_contains(explain_bind(machine, "198.51.100.1").fix, "opensm");
}

TEST(roce_v1_is_blamed_only_beyond_a_router) {
    Machine machine = healthy_machine();
    machine.rdma.devices[0].ports[0].roce_v1 = true;
    SocketAddress peer{"203.0.113.9", 7471};
    const Failure failure{.step = Step::connect, .error = ETIMEDOUT, .peer = peer};
    machine.route = kernel::Route{2, ip("192.0.2.1")};
    assert_cause(explain(failure, machine), peer_silent);
    machine.route = kernel::Route{2, ip("192.0.2.1"), ip("192.0.2.254")};
    assert_cause(explain(failure, machine), roce_version);
}

TEST(what_could_not_be_read_is_not_reported_as_missing) {
    SocketAddress local{"192.0.2.1", 7471};
    for (const int error : {ENODEV, EADDRNOTAVAIL}) {
        const Diagnosis found = explain({.step = Step::bind, .error = error, .local = local}, Machine{});
        assert_cause(found, unknown);
        assert_false(found.fix.empty());
    }
}

TEST(a_fault_that_could_not_give_the_errno_is_not_blamed) {
    Machine machine = healthy_machine();
    machine.interfaces[0].carrier = false;
    SocketAddress local{"192.0.2.1", 80};
    Failure failure{.step = Step::bind, .error = EADDRNOTAVAIL, .local = local};
    assert_cause(explain(failure, machine), port_in_use);
    failure.error = EACCES;
    assert_cause(explain(failure, machine), privileged_port);
    machine.may_bind_privileged_ports = true;
    assert_cause(explain(failure, machine), inherited_channel);
}

TEST(a_cgroup_is_blamed_only_for_a_limit_that_is_in_the_way) {
    Machine machine = healthy_machine();
    SocketAddress local{"192.0.2.1", 0};
    const Failure failure{.step = Step::create_qp, .error = EAGAIN, .local = local};
    machine.cgroup_limits = {{"/a", {"mlx5_0", "hca_handle", 1}, 1},
                             {"/a", {"mlx5_1", "hca_object", 5}, 5},
                             {"/a", {"mlx5_0", "hca_object", 100}, 5}};
    assert_cause(explain(failure, machine), unknown);
    assert_contains(explain(failure, machine).fix, "rdma.max");
    machine.cgroup_limits.back().used = 99;
    assert_contains(explain(failure, machine).what, "verbs objects on mlx5_0 to 100, with 99 in use");
}

TEST(the_rdma_controller_is_found_in_either_kind_of_hierarchy) {
    const auto old = kernel::parse_cgroup_place("0::/b\n7:cpu,rdma:/a:1\n3:rdmax:/c").value();
    assert_true(old.version_1 && old.path == "/a:1");
    const auto unified = kernel::parse_cgroup_place("1:name=systemd:/c\n0::/b\n").value();
    assert_true(!unified.version_1 && unified.path == "/b");
}

TEST(only_private_data_proves_that_a_program_rejected) {
    for (const int status : {28, -ECONNRESET, -ECONNREFUSED}) {
        Failure failure{.step = Step::connect, .event = RDMA_CM_EVENT_REJECTED, .status = status};
        assert_contains(explain(failure).what, ", or ");
        failure.peer_sent_data = true;
        assert_contains(explain(failure).what, "rejected by the program at the peer (");
    }
}

TEST(what_a_device_lacks_is_named) {
    assert_contains(explain({.step = Step::join_multicast, .error = ENOSYS}).what, "no multicast");
    assert_contains(explain({.step = Step::join_multicast, .error = 524}).fix, "IPv4 group");
    assert_cause(explain({.step = Step::listen, .error = ENOSYS}), not_supported);
    const sockaddr local{.sa_family = AF_UNIX};
    assert_cause(explain({.step = Step::bind, .error = EINVAL, .local = &local}), address_family);
}

TEST(a_stalled_port_is_blamed_only_for_missing_connection_messages) {
    Machine machine = healthy_machine();
    machine.stalled = machine.provided;
    SocketAddress local{"192.0.2.1", 7471};
    const auto failing = [&](Step step, int error) {
        return explain({.step = step, .error = error, .local = local}, machine);
    };
    assert_cause(failing(Step::connect, ETIMEDOUT), port_stalled);
    assert_cause(failing(Step::accept, ETIMEDOUT), port_stalled);
    assert_cause(failing(Step::disconnect, ETIMEDOUT), port_stalled);
    assert_cause(failing(Step::bind, EADDRNOTAVAIL), port_in_use);
    assert_cause(failing(Step::resolve_address, ETIMEDOUT), host_silent);
    assert_cause(failing(Step::connect, EACCES), inherited_channel);
    assert_cause(failing(Step::transfer, ETIMEDOUT), peer_silent);
}

TEST(a_failed_path_query_is_not_blamed_on_the_peer) {
    Failure failure{.step = Step::resolve_route, .event = RDMA_CM_EVENT_ROUTE_ERROR, .status = -ETIMEDOUT};
    assert_contains(explain(failure, healthy_machine()).what, "the subnet manager does not answer");
    failure.status = -EINVAL;
    assert_contains(explain(failure, healthy_machine()).what, "the subnet manager has no path");
}

TEST(loopback_is_no_fault_where_it_works) {
    Machine machine = healthy_machine();
    kernel::PortRecord& port = machine.rdma.devices[0].ports[0];
    assert_cause(explain_bind(machine, "::1"), loopback);
    machine.interfaces.push_back(live_interface("lo", 1, "127.0.0.1"));
    port.interface = "lo";
    assert_cause(explain_bind(machine, "127.0.0.1"), unknown);
    port = {1, "ACTIVE", "InfiniBand"};
    assert_cause(explain_bind(machine, "127.0.0.1"), unknown);
}

TEST(a_broken_device_is_blamed_only_for_its_own_addresses) {
    Machine machine = healthy_machine();
    machine.rdma.devices.push_back({.name = "irdma0", .ports = {{1, "ACTIVE", "Ethernet", "eth1"}}});
    assert_contains(explain_bind(machine, "198.51.100.1").what, "no provider library for irdma0");
    assert_cause(explain_bind(machine, "192.0.2.1"), unknown);
}

TEST(an_invalid_argument_is_not_blamed_on_the_machine) {
    SocketAddress loopback{"127.0.0.1", 1};
    assert_cause(explain({.step = Step::listen, .error = EINVAL, .local = loopback}, healthy_machine()),
                 misuse);
}

TEST(the_locked_memory_limit_is_blamed_only_when_it_is_in_the_way) {
    Machine machine = healthy_machine();
    Failure failure{.step = Step::register_memory, .error = ENOMEM, .memory_length = 1 << 20};
    assert_cause(explain(failure, machine), unknown);
    machine.memory = {.limit = 8 << 20, .pinned = 0};
    assert_cause(explain(failure, machine), unknown);
    machine.memory.pinned = 15 << 19;
    assert_contains(explain(failure, machine).what,
                    "limit of 8 MiB is too low for 1 MiB more, with 7.5 MiB pinned");
    machine.memory = {.limit = 0};
    failure.error = EPERM;
    assert_cause(explain(failure, machine), locked_memory);
    assert_cause(explain({.step = Step::create_qp, .error = ENOMEM}, machine), locked_memory);
}

TEST(a_silent_listener_differs_from_a_silent_host) {
    SocketAddress peer{"192.0.2.9", 7471};
    Failure failure{
        .step = Step::connect, .event = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT, .peer = peer};
    assert_contains(explain(failure, healthy_machine()).what,
                    "192.0.2.9:7471 does not answer the connection request");
    failure.step = Step::resolve_address;
    assert_cause(explain(failure, healthy_machine()), host_silent);
}

TEST(odd_names_stay_one_word_in_a_command) {
    Machine machine = healthy_machine();
    machine.interfaces[1].name = "a;b'$(c)\033";
    assert_contains(explain_bind(machine, "198.51.100.1").fix, R"(netdev 'a;b'\''$(c)\x1b'`)");
}

TEST(addresses_read_as_users_write_them) {
    assert_string_equal(address_text(SocketAddress{"192.0.2.1", 7471}).c_str(), "192.0.2.1:7471");
    assert_string_equal(address_text(SocketAddress{"2001:db8::1", 1}).c_str(), "[2001:db8::1]:1");
    assert_string_equal(address_text(SocketAddress{"2001:db8::1", 0}).c_str(), "2001:db8::1");
    assert_string_equal(address_text(nullptr).c_str(), "");
}

TEST(explaining_keeps_errno) {
    errno = EDOM;
    static_cast<void>(explain({.step = Step::open, .error = ENODEV}));
    assert_int_equal(errno, EDOM);
}

TEST(the_inventory_of_a_two_port_adapter) {
    std::string root = test::shell("mktemp -d");
    root.pop_back();
    const base::ScopeExit tidy{[&] { test::shell("rm -r " + shell_word(root)); }};
    test::shell("cd " + shell_word(root) + R"( && put() { mkdir -p "${1%/*}" && echo "$2" >"$1"; }
        device=sys/class/infiniband/mlx4_0
        put $device/ports/1/state '4: ACTIVE';  put $device/ports/2/state '2: INIT'
        put $device/device/net/ib0/dev_port 0;  put $device/device/net/ib1/dev_port 1
        put sys/class/infiniband_verbs/uverbs3/ibdev mlx4_0;  put sys/class/infiniband_cm/ucm0/ibdev mlx4_0
        put $device/ports/1/link_layer Ethernet;  put $device/ports/1/gids/0 fe80:0000:0000:0000:0000:0000:0000:0001
        put $device/ports/1/gid_attrs/types/0 'IB/RoCE v1')");

    const kernel::Inventory found = kernel::read_inventory(kernel::GidScan::whole_table, root);
    assert_true(found.verbs_module && !found.cm_module);
    const kernel::DeviceRecord& device = found.devices.at(0);
    assert_true(device.has_ucm);
    assert_string_equal(device.verbs_file.value().path.c_str(), "/dev/infiniband/uverbs3");
    assert_int_equal(device.verbs_file.value().error, ENOENT);
    assert_true(device.ports.at(0).active() && !device.ports.at(1).active());
    assert_true(device.ports[1].interface == "ib1");
    assert_true(device.ports[0].roce_v1 && !device.ports[1].roce_v1);
    assert_cause(
        stack_fault({.rdma = kernel::read_inventory(kernel::GidScan::whole_table, root + "/nowhere")})
            .value(),
        no_sysfs);
}
