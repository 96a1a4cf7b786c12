#include "librdmacm/cm/lookup/acm_route.hpp"

#include <algorithm>

#include "librdmacm/cm/address_families.hpp"
#include "librdmacm/cm/id.hpp"
#include "librdmacm/cm/lookup/acm_client.hpp"

namespace hawser::cm {
namespace {

constexpr std::chrono::seconds acm_lookup_patience{5};

// What the kernel puts in front of a request's private data when it knows the IP addresses.
struct IpConnectHeader {
    uint8_t version, ip_version;
    uint16_t source_port;
    uint8_t source[16], destination[16];
};

void copy_ip(uint8_t (&to)[16], const sockaddr* address) {
    if (address->sa_family == AF_INET) {
        const auto ipv4 = copy_address<sockaddr_in>(address);
        std::memcpy(to + 12, &ipv4.sin_addr, 4);
    } else {
        const auto ipv6 = copy_address<sockaddr_in6>(address);
        std::memcpy(to, &ipv6.sin6_addr, 16);
    }
}

bool kernel_has_native_addresses() {
    const sockaddr_ib any = native_address(&in6addr_any, 0, RDMA_PS_IB, 0);
    const base::Result<IdPtr> id = Id::create(nullptr, nullptr, RDMA_PS_IB);
    return id && (*id)->bind(reinterpret_cast<const sockaddr*>(&any));
}

void set_route(rdma_addrinfo& entry, std::span<const ibv_path_data> paths) {
    entry.ai_route = duplicate(paths.data(), paths.size_bytes());
    entry.ai_route_len = paths.size_bytes();
}

void prepend_native_twin(AddressInfo& list, std::span<const ibv_path_data> paths, const sockaddr* from) {
    const rdma_addrinfo& ip = *list;
    const auto primary = std::find_if(paths.begin(), paths.end(), [](const ibv_path_data& path) {
        return (path.flags & IBV_PATH_FLAG_PRIMARY) != 0;
    });
    const ibv_path_record& path = (primary != paths.end() ? *primary : paths.front()).path;
    sockaddr_ib source = native_address(&path.sgid, path.pkey, ip.ai_port_space, 0);
    sockaddr_ib destination =
        native_address(&path.dgid, path.pkey, ip.ai_port_space, port_of(ip.ai_dst_addr));
    source.sib_flowinfo = destination.sib_flowinfo = htonl(ntohl(path.flowlabel_hoplimit) >> 8);

    IpConnectHeader header{
        .ip_version = static_cast<uint8_t>((ip.ai_dst_addr->sa_family == AF_INET ? 4 : 6) << 4),
        .source_port = port_of(ip.ai_src_addr)};
    copy_ip(header.source, from);
    copy_ip(header.destination, ip.ai_dst_addr);

    prepend_entry(list, {ip.ai_flags, AF_IB, ip.ai_qp_type, ip.ai_port_space});
    set_source(*list, &source, sizeof source);
    set_destination(*list, &destination, sizeof destination);
    set_route(*list, paths);
    list->ai_connect = duplicate(&header, sizeof header);
    list->ai_connect_len = sizeof header;
}

}  // namespace

void add_cached_route(AddressInfo& list, bool cached_only) {
    // Hints are the program's, and may be shorter than their family says.
    const auto whole = [](const sockaddr* address, socklen_t size) {
        return size >= sizeof(sa_family_t) && size >= address_size(address);
    };
    if (!whole(list->ai_dst_addr, list->ai_dst_len) ||
        (list->ai_src_addr != nullptr && !whole(list->ai_src_addr, list->ai_src_len))) {
        return;
    }
    const auto answer = ask_acm({list->ai_src_addr, list->ai_dst_addr, cached_only},
                                base::Deadline::after(acm_lookup_patience));
    if (!answer) {
        return;
    }
    set_route(*list, answer->paths);
    const auto* chosen = reinterpret_cast<const sockaddr*>(&answer->source);
    if (list->ai_src_addr == nullptr) {
        set_source(*list, chosen, address_size(chosen));
    }
    // The peer's kernel refuses a request whose header names a wildcard as its source.
    const sockaddr* from = is_specific_ip(list->ai_src_addr) ? list->ai_src_addr : chosen;
    if (is_specific_ip(from) && from->sa_family == list->ai_dst_addr->sa_family &&
        kernel_has_native_addresses()) {
        prepend_native_twin(list, answer->paths, from);
    }
}

}  // namespace hawser::cm
