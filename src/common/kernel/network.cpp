#include "common/kernel/network.hpp"

#include <netinet/in.h>

#include <linux/if.h>
#include <linux/if_bonding.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "common/base/scope_exit.hpp"
#include "common/base/text.hpp"
#include "common/base/whole_number.hpp"
#include "common/kernel/netlink.hpp"
#include "common/kernel/small_file.hpp"

namespace hawser::kernel {
namespace {

template <class Header>
NetlinkRequest routing_request(int type, int flags, Header header) {
    NetlinkRequest request{::nlmsg_alloc_simple(type, flags)};
    if (!request || ::nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO) != 0) {
        return nullptr;
    }
    return request;
}

IpAddress ip_address_in(const nlattr* attribute, unsigned interface) {
    const auto bytes = bytes_in(attribute);
    IpAddress address;
    if (bytes.size() == sizeof(in_addr)) {
        sockaddr_in four{.sin_family = AF_INET};
        std::memcpy(&four.sin_addr, bytes.data(), bytes.size());
        std::memcpy(&address.storage, &four, sizeof four);
    } else if (bytes.size() == sizeof(in6_addr)) {
        sockaddr_in6 six{.sin6_family = AF_INET6};
        std::memcpy(&six.sin6_addr, bytes.data(), bytes.size());
        six.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&six.sin6_addr) ? interface : 0;
        std::memcpy(&address.storage, &six, sizeof six);
    }
    return address;
}

Interface interface_in(nlmsghdr* entry) {
    const auto& link = *static_cast<const ifinfomsg*>(::nlmsg_data(entry));
    const auto field = [&](int type) { return ::nlmsg_find_attr(entry, sizeof link, type); };
    const auto hardware = bytes_in(field(IFLA_ADDRESS));
    const nlattr* details = field(IFLA_LINKINFO);
    Interface interface{.name = text_in(field(IFLA_IFNAME)),
                        .index = static_cast<unsigned>(link.ifi_index),
                        .enabled = (link.ifi_flags & IFF_UP) != 0,
                        .carrier = (link.ifi_flags & IFF_LOWER_UP) != 0,
                        .kind = text_in(nested_in(details, IFLA_INFO_KIND)),
                        .mtu = number_in(field(IFLA_MTU)),
                        .hardware_address = {hardware.begin(), hardware.end()},
                        .master = number_in(field(IFLA_MASTER))};
    interface.standby = text_in(nested_in(details, IFLA_INFO_SLAVE_KIND)) == "bond" &&
                        number_in(nested_in(nested_in(details, IFLA_INFO_SLAVE_DATA),
                                            IFLA_BOND_SLAVE_STATE)) == BOND_STATE_BACKUP;
    // For the other kinds IFLA_LINK names the far end of a pair, or what a tunnel sends through.
    if (interface.kind.ends_with("vlan") || interface.kind.ends_with("vtap")) {
        interface.lower_elsewhere = field(IFLA_LINK_NETNSID) != nullptr;
        interface.lower = interface.lower_elsewhere ? 0 : number_in(field(IFLA_LINK));
    }
    return interface;
}

// The kernel goes by the greater of the interface's own setting and that of "all".
unsigned ipv4_setting(const Interface& interface, const char* name) {
    const auto value_for = [name](const char* folder) {
        const std::string path = base::format("/proc/sys/net/ipv4/conf/%s/%s", folder, name);
        return base::whole_number<unsigned>(small_file_text(path)).value_or(0);
    };
    return std::max(value_for("all"), value_for(interface.name.c_str()));
}

void record_address(std::vector<Interface>& interfaces, nlmsghdr* entry) {
    const auto& header = *static_cast<const ifaddrmsg*>(::nlmsg_data(entry));
    const auto owner = std::find_if(interfaces.begin(), interfaces.end(),
                                    [&](const Interface& known) { return known.index == header.ifa_index; });
    if (owner == interfaces.end() || (header.ifa_family != AF_INET && header.ifa_family != AF_INET6)) {
        return;
    }
    // Where both are there, IFA_ADDRESS may be the far end of a point-to-point link.
    const nlattr* own = ::nlmsg_find_attr(entry, sizeof header, IFA_LOCAL);
    own = own != nullptr ? own : ::nlmsg_find_attr(entry, sizeof header, IFA_ADDRESS);
    owner->addresses.push_back({ip_address_in(own, owner->index), header.ifa_prefixlen,
                                (header.ifa_flags & (IFA_F_TENTATIVE | IFA_F_OPTIMISTIC)) == IFA_F_TENTATIVE,
                                (header.ifa_flags & IFA_F_DADFAILED) != 0});
    if (header.ifa_family == AF_INET && owner->addresses.size() == 1) {
        owner->answers_any_arp =
            ipv4_setting(*owner, "arp_ignore") == 0 && ipv4_setting(*owner, "arp_filter") == 0;
        owner->strict_reverse_path = ipv4_setting(*owner, "rp_filter") == 1;
    }
}

}  // namespace

base::Result<std::vector<Interface>> read_interfaces() {
    std::vector<Interface> interfaces;
    HAWSER_TRY(dump_netlink(NETLINK_ROUTE, routing_request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}),
                            [&](nlmsghdr* entry) { interfaces.push_back(interface_in(entry)); }));
    HAWSER_TRY(dump_netlink(NETLINK_ROUTE, routing_request(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}),
                            [&](nlmsghdr* entry) { record_address(interfaces, entry); }));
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

uint32_t scope_of(const sockaddr* address) {
    const bool six = address != nullptr && address->sa_family == AF_INET6;
    return six ? reinterpret_cast<const sockaddr_in6*>(address)->sin6_scope_id : 0;
}

base::Result<Route> find_route(const sockaddr* local, const sockaddr* peer, unsigned interface) {
    const auto to = ip_bytes(peer);
    if (to.empty()) {
        return base::Errno{EAFNOSUPPORT};
    }
    const auto from = local != nullptr && local->sa_family == peer->sa_family ? ip_bytes(local) : to.first(0);
    // Given an interface and no route, IPv4 would assume that the peer is on its link.
    const unsigned flags = interface != 0 ? RTM_F_FIB_MATCH : 0;
    const NetlinkRequest request =
        routing_request(RTM_GETROUTE, 0,
                        rtmsg{.rtm_family = static_cast<unsigned char>(peer->sa_family),
                              .rtm_dst_len = static_cast<unsigned char>(to.size() * 8),
                              .rtm_src_len = static_cast<unsigned char>(from.size() * 8),
                              .rtm_flags = flags});
    const uint32_t way_out = interface != 0 ? interface : scope_of(peer);
    if (!request || ::nla_put(request.get(), RTA_DST, static_cast<int>(to.size()), to.data()) != 0 ||
        (!from.empty() &&
         ::nla_put(request.get(), RTA_SRC, static_cast<int>(from.size()), from.data()) != 0) ||
        (way_out != 0 && ::nla_put_u32(request.get(), RTA_OIF, way_out) != 0)) {
        return base::Errno{ENOMEM};
    }
    const NetlinkReply reply = HAWSER_TRY(ask_netlink(NETLINK_ROUTE, request));
    const auto field = [&](int type) { return ::nlmsg_find_attr(reply.get(), sizeof(rtmsg), type); };
    const unsigned index = number_in(field(RTA_OIF));
    return Route{index, ip_address_in(field(RTA_PREFSRC), index), ip_address_in(field(RTA_GATEWAY), index)};
}

base::Result<bool> udp_port_is_bound(uint16_t port) {
    FILE* table = std::fopen("/proc/thread-self/net/udp", "re");
    if (table == nullptr) {
        return base::last_errno();
    }
    const base::ScopeExit release{[table] { std::fclose(table); }};
    const std::string unconnected = base::format(":%04X 00000000:0000 ", port);
    char line[256];
    while (std::fgets(line, sizeof line, table) != nullptr) {
        if (std::strstr(line, unconnected.c_str()) != nullptr) {
            return true;
        }
    }
    return false;
}

}  // namespace hawser::kernel
