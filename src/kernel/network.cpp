#include "kernel/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <netpacket/packet.h>

#include <linux/rtnetlink.h>

#include <cstring>
#include <string_view>

#include "base/scope_exit.hpp"
#include "kernel/inventory.hpp"
#include "kernel/netlink.hpp"

namespace hawser::kernel {
namespace {

Interface& interface_entry(std::vector<Interface>& interfaces, const ifaddrs& entry) {
    const std::string_view label = entry.ifa_name;  // an alias reads "eth0:1"
    const std::string name{label.substr(0, label.find(':'))};
    for (Interface& known : interfaces) {
        if (known.name == name) {
            return known;
        }
    }
    return interfaces.emplace_back(Interface{.name = name,
                                             .index = ::if_nametoindex(name.c_str()),
                                             .enabled = (entry.ifa_flags & IFF_UP) != 0,
                                             .carrier = (entry.ifa_flags & IFF_RUNNING) != 0,
                                             .lower = lower_interfaces(name)});
}

void record_address(Interface& interface, const sockaddr& address) {
    if (address.sa_family == AF_PACKET) {
        interface.infiniband = reinterpret_cast<const sockaddr_ll&>(address).sll_hatype == ARPHRD_INFINIBAND;
    } else if (address.sa_family == AF_INET || address.sa_family == AF_INET6) {
        std::memcpy(&interface.addresses.emplace_back(), &address,
                    address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    }
}

bool fill_route_request(nl_msg* request, const sockaddr* local, const sockaddr* peer) {
    const auto to = ip_bytes(peer);
    const auto from = local != nullptr && local->sa_family == peer->sa_family ? ip_bytes(local) : to.first(0);
    rtmsg route{.rtm_family = static_cast<unsigned char>(peer->sa_family),
                .rtm_dst_len = static_cast<unsigned char>(to.size() * 8),
                .rtm_src_len = static_cast<unsigned char>(from.size() * 8)};
    const uint32_t scope =
        peer->sa_family == AF_INET6 ? reinterpret_cast<const sockaddr_in6*>(peer)->sin6_scope_id : 0;
    return ::nlmsg_append(request, &route, sizeof route, NLMSG_ALIGNTO) == 0 &&
           ::nla_put(request, RTA_DST, static_cast<int>(to.size()), to.data()) == 0 &&
           (from.empty() || ::nla_put(request, RTA_SRC, static_cast<int>(from.size()), from.data()) == 0) &&
           (scope == 0 || ::nla_put_u32(request, RTA_OIF, scope) == 0);
}

}  // namespace

base::Result<std::vector<Interface>> read_interfaces() {
    ifaddrs* list = nullptr;
    HAWSER_TRY(base::from_syscall(::getifaddrs(&list)));
    const base::ScopeExit release{[list] { ::freeifaddrs(list); }};
    std::vector<Interface> interfaces;
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        Interface& interface = interface_entry(interfaces, *entry);
        if (entry->ifa_addr != nullptr) {
            record_address(interface, *entry->ifa_addr);
        }
    }
    return interfaces;
}

std::span<const unsigned char> ip_bytes(const sockaddr* address) {
    if (address != nullptr && address->sa_family == AF_INET) {
        const in_addr& ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
        return {reinterpret_cast<const unsigned char*>(&ip), sizeof ip};
    }
    if (address != nullptr && address->sa_family == AF_INET6) {
        return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
    }
    return {};
}

base::Result<unsigned> route_interface(const sockaddr* local, const sockaddr* peer) {
    if (ip_bytes(peer).empty()) {
        return base::Errno{EAFNOSUPPORT};
    }
    const NetlinkRequest request{::nlmsg_alloc_simple(RTM_GETROUTE, 0)};
    if (!request || !fill_route_request(request.get(), local, peer)) {
        return base::Errno{ENOMEM};
    }
    const NetlinkReply reply = HAWSER_TRY(ask_netlink(NETLINK_ROUTE, request));
    const nlattr* index = ::nlmsg_find_attr(reply.get(), sizeof(rtmsg), RTA_OIF);
    if (index == nullptr) {
        return base::Errno{ENETUNREACH};
    }
    return ::nla_get_u32(index);
}

}  // namespace hawser::kernel
