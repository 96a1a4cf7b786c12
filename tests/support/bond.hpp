// An active-backup bond whose two members have a Soft-RoCE device each. Needs root.
#pragma once

#include <rdma/rdma_cma.h>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test::bond {

constexpr const char* host = "198.51.100.1";

inline void add_device(int member) {
    const std::string number = std::to_string(member);
    shell("rdma link add rxe_m" + number + " type rxe netdev member" + number);
}

inline void make_active(int member) {
    shell("ip link set bond type bond active_slave member" + std::to_string(member));
}

// Whether an id that is bound to the bond's address now gets that member's device.
inline bool is_served_by(int member) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
        return false;
    }
    const bool served = rdma_bind_addr(id, SocketAddress{host, 0}) == 0 && id->verbs != nullptr &&
                        id->verbs->device->name == "rxe_m" + std::to_string(member);
    rdma_destroy_id(id);
    return served;
}

// With `fail_over_mac` "active" the kernel sends ADDR_CHANGE, and with "none" it tells ids nothing. The first
// `devices` members get a device. The body has a process of its own, since a device can be deleted only
// when its users have gone.
inline void run(const std::string& fail_over_mac, int devices, const std::function<void()>& body) {
    const std::string remove =
        "exec 2>&1; for m in 0 1; do rdma link delete rxe_m$m; ip link delete member$m; done; "
        "ip link delete dev bond; true";
    shell(remove);  // what a failed test has left
    shell(
        "for m in 0 1; do ip link add member$m type veth peer name cable$m && ip link set cable$m up || "
        "exit; done");
    // Before the members share a MAC address, from which Soft-RoCE makes a device's GUID.
    for (int member = 0; member < devices; ++member) {
        add_device(member);
    }
    shell(
        "modprobe bonding max_bonds=0 && ip link add name bond type bond mode active-backup fail_over_mac " +
        fail_over_mac +
        " && ip link set member0 master bond && ip link set member1 master bond && "
        "ip link set dev bond up && ip address add " +
        host + "/24 dev bond");
    Child{[&] {
        assert_true(eventually([] { return is_served_by(0); }));
        body();
    }}.join();
    shell(remove);
}

}  // namespace hawser::test::bond
