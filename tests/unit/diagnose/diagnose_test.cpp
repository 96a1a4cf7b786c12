// The machines and answers that the guest can't provide. tests/kernel/diagnose provokes the rest.
#include <rdma/rdma_cma.h>

#include <set>

#include "base/scope_exit.hpp"
#include "diagnose/machine.hpp"
#include "diagnose/words.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser;
using namespace hawser::diagnose;
using test::SocketAddress;

namespace {

kernel::Interface live_interface(const char* name, unsigned index, const char* address) {
    return {.name = name,
            .index = index,
            .enabled = true,
            .carrier = true,
            .addresses = {SocketAddress{address, 0}.storage}};
}

Machine healthy_machine() {
    const kernel::DeviceRecord device{.name = "mlx5_0",
                                      .verbs_file = kernel::DeviceFile{"/dev/infiniband/uverbs0"},
                                      .ports = {{1, "ACTIVE", "Ethernet", {"eth0"}}}};
    return {
        .rdma = {.sysfs_mounted = true, .verbs_module = true, .cm_module = true, .devices = {device}},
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

TEST(a_vlan_leads_to_the_device_below_it) {
    Machine machine = healthy_machine();
    machine.interfaces.push_back(live_interface("vlan7", 4, "203.0.113.1"));
    assert_cause(explain_bind(machine, "203.0.113.1"), no_device_on_interface);
    machine.interfaces.back().lower = {"bond0", "eth0"};
    assert_cause(explain_bind(machine, "203.0.113.1"), unknown);
    machine.interfaces.back().enabled = false;
    assert_contains(explain_bind(machine, "203.0.113.1").fix, "ip link set vlan7 up");
}

TEST(infiniband_without_a_subnet_manager_or_ipoib) {
    Machine machine = healthy_machine();
    kernel::DeviceRecord& device = machine.rdma.devices[0];
    device.ports[0] = {1, "INIT", "InfiniBand", {}};
    assert_contains(port_fault(machine, device, device.ports[0]).value().fix, "opensm");
    assert_contains(unaddressed_port(machine, device, device.ports[0]).value().fix, "ib_ipoib");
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
    port.interfaces = {"lo"};
    assert_cause(explain_bind(machine, "127.0.0.1"), unknown);
    port = {1, "ACTIVE", "InfiniBand", {"ib0"}};
    assert_cause(explain_bind(machine, "127.0.0.1"), unknown);
}

TEST(a_broken_device_is_blamed_only_for_its_own_addresses) {
    Machine machine = healthy_machine();
    machine.rdma.devices.push_back({.name = "irdma0", .ports = {{1, "ACTIVE", "Ethernet", {"eth1"}}}});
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

TEST(the_inventory_of_a_two_port_infiniband_adapter) {
    std::string root = test::shell("mktemp -d");
    root.pop_back();
    const base::ScopeExit tidy{[&] { test::shell("rm -r " + shell_word(root)); }};
    test::shell("cd " + shell_word(root) + R"( && put() { mkdir -p "${1%/*}" && echo "$2" >"$1"; }
        device=sys/class/infiniband/mlx4_0
        put $device/ports/1/state '4: ACTIVE';  put $device/ports/2/state '2: INIT'
        put $device/device/net/ib0/dev_port 0;  put $device/device/net/ib1/dev_port 1
        put sys/class/infiniband_verbs/uverbs3/ibdev mlx4_0;  put sys/class/infiniband_cm/ucm0/ibdev mlx4_0
        put sys/class/net/vlan7/lower_bond0 '';  put sys/class/net/bond0/lower_ib0 '')");

    const kernel::Inventory found = kernel::read_inventory(root);
    assert_true(found.verbs_module && !found.cm_module);
    const kernel::DeviceRecord& device = found.devices.at(0);
    assert_true(device.has_ucm);
    assert_string_equal(device.verbs_file.value().path.c_str(), "/dev/infiniband/uverbs3");
    assert_int_equal(device.verbs_file.value().error, ENOENT);
    assert_true(device.ports.at(0).active() && !device.ports.at(1).active());
    assert_true(device.ports[1].interfaces == std::vector<std::string>{"ib1"});
    assert_true(kernel::lower_interfaces("vlan7", root) == (std::vector<std::string>{"bond0", "ib0"}));
    assert_cause(stack_fault({.rdma = kernel::read_inventory(root + "/nowhere")}).value(), no_sysfs);
}
