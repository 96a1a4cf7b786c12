// Makes the kernel send UNREACHABLE to each id that connects from the second device to the first. Needs root.
#pragma once

#include "support/guest.hpp"

namespace hawser::test {

// The ARP entry shows another MAC address for a moment, as it does in ARP flux.
inline void change_neighbour_and_back() {
    shell(std::string{"printf 'neigh replace "} + address_a() +
          " lladdr %s dev veth1\\n' 02:00:00:00:00:09 $(cat /sys/class/net/veth0/address) | ip -batch -");
}

}  // namespace hawser::test
