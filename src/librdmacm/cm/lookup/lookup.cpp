#include "librdmacm/cm/lookup/lookup.hpp"

#include <netdb.h>

#include "common/base/threads/cancellation.hpp"
#include "librdmacm/cm/address_families.hpp"
#include "librdmacm/cm/id.hpp"
#include "librdmacm/cm/lookup/acm_route.hpp"

namespace hawser::cm {
namespace {

using ResolverAnswer = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

addrinfo resolver_hints(const rdma_addrinfo& hints) {
    addrinfo asked{};
    asked.ai_flags = ((hints.ai_flags & RAI_PASSIVE) != 0 ? AI_PASSIVE : 0) |
                     ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
    asked.ai_family = hints.ai_family != AF_IB ? hints.ai_family : AF_UNSPEC;
    if (hints.ai_qp_type != 0) {
        asked.ai_socktype = hints.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
    }
    if (hints.ai_port_space == RDMA_PS_TCP) {
        asked.ai_protocol = IPPROTO_TCP;
    } else if (hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB) {
        asked.ai_protocol = IPPROTO_UDP;
    }
    return asked;
}

base::Result<ResolverAnswer> ask_resolver(const char* node, const char* service, const rdma_addrinfo* hints) {
    const addrinfo asked = hints != nullptr ? resolver_hints(*hints) : addrinfo{};
    addrinfo* found = nullptr;
    const base::CancelWindow window;
    const int code = ::getaddrinfo(node, service, hints != nullptr ? &asked : nullptr, &found);
    if (code != 0) {
        return code == EAI_SYSTEM ? base::last_errno() : base::Errno{code};
    }
    return ResolverAnswer{found, freeaddrinfo};
}

// A GID is written like an IPv6 address, so the resolver has parsed it for us.
sockaddr_ib as_gid(const sockaddr* parsed, int port_space) {
    const auto ipv6 = copy_address<sockaddr_in6>(parsed);
    sockaddr_ib address = native_address(&ipv6.sin6_addr, 0xFFFF, port_space, ipv6.sin6_port);
    address.sib_flowinfo = ipv6.sin6_flowinfo;
    address.sib_scope_id = ipv6.sin6_scope_id;
    return address;
}

base::Result<AddressInfo> from_resolver(const char* node, const char* service, const rdma_addrinfo* given) {
    const ResolverAnswer answer = HAWSER_TRY(ask_resolver(node, service, given));
    const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
    const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
    const bool datagram = answer->ai_socktype == SOCK_DGRAM;
    const int usual_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
    const int usual_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    AddressInfo list;
    prepend_entry(list, {.ai_flags = passive ? RAI_PASSIVE : 0,
                         .ai_family = answer->ai_family,
                         .ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type : usual_type,
                         .ai_port_space = hints.ai_port_space != 0 ? hints.ai_port_space : usual_space});

    const auto store = passive ? set_source : set_destination;
    constexpr int numeric_in_family = RAI_FAMILY | RAI_NUMERICHOST;
    if (hints.ai_family == AF_IB && (hints.ai_flags & numeric_in_family) == numeric_in_family) {
        if (node != nullptr && answer->ai_family != AF_INET6) {
            return base::Errno{EAI_ADDRFAMILY};
        }
        sockaddr_ib address = as_gid(answer->ai_addr, list->ai_port_space);
        if (node == nullptr) {  // the resolver may have answered in IPv4
            address.sib_flowinfo = 0;
            std::memcpy(&address.sib_addr, passive ? &in6addr_any : &in6addr_loopback,
                        sizeof address.sib_addr);
        }
        list->ai_family = AF_IB;
        store(*list, &address, sizeof address);
    } else {
        store(*list, answer->ai_addr, answer->ai_addrlen);
    }
    return list;
}

AddressInfo from_hints(const rdma_addrinfo& hints) {
    AddressInfo list;
    prepend_entry(list, {hints.ai_flags, hints.ai_family, hints.ai_qp_type, hints.ai_port_space});
    set_destination(*list, hints.ai_dst_addr, hints.ai_dst_len);
    return list;
}

base::Result<AddressInfo> ask_subnet_at(ibv_context* device, uint8_t port, const char* service) {
    ibv_port_attr facts{};
    ibv_gid gid{};
    if (ibv_query_port(device, port, &facts) != 0 || facts.state != IBV_PORT_ACTIVE ||
        facts.link_layer == IBV_LINK_LAYER_ETHERNET || ibv_query_gid(device, port, 0, &gid) != 0) {
        return base::Errno{ENOENT};
    }
    sockaddr_ib source = native_address(&gid, 0xFFFF, RDMA_PS_IB, 0);
    const IdPtr id = HAWSER_TRY(Id::create(nullptr, nullptr, RDMA_PS_IB));
    HAWSER_TRY(id->bind(reinterpret_cast<const sockaddr*>(&source)));
    const rdma_addrinfo hints{.ai_flags = RAI_SA};
    HAWSER_TRY(id->start_lookup(nullptr, service, &hints));
    AddressInfo list = HAWSER_TRY(id->take_lookup());
    for (rdma_addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
        source.sib_pkey = copy_address<sockaddr_ib>(entry->ai_dst_addr).sib_pkey;
        set_source(*entry, &source, sizeof source);
    }
    return list;
}

base::Result<AddressInfo> from_subnet(const char* service) {
    int error = ENOENT;
    for (const DeviceUse& device : HAWSER_TRY(Process::get().use_all_devices())) {
        for (unsigned port = 1; port <= device->port_count(); ++port) {
            base::Result<AddressInfo> found =
                ask_subnet_at(device->context(), static_cast<uint8_t>(port), service);
            if (found) {
                return found;
            }
            error = error == ENOENT ? found.error() : error;
        }
    }
    return base::Errno{error};
}

}  // namespace

base::Result<AddressInfo> look_up(const char* node, const char* service, const rdma_addrinfo* hints,
                                  bool may_ask_acm) {
    const bool named = node != nullptr || service != nullptr;
    if (!named && hints == nullptr) {
        return base::Errno{EINVAL};
    }
    HAWSER_TRY(Process::get().start());
    const int flags = hints != nullptr ? hints->ai_flags : 0;
    if ((flags & RAI_SA) != 0) {
        if (node != nullptr || (flags & RAI_DNS) != 0) {
            return base::Errno{EOPNOTSUPP};
        }
        return service != nullptr ? from_subnet(service) : base::Errno{EINVAL};
    }

    AddressInfo list = named ? HAWSER_TRY(from_resolver(node, service, hints)) : from_hints(*hints);
    if (hints != nullptr && list->ai_src_addr == nullptr) {
        set_source(*list, hints->ai_src_addr, hints->ai_src_len);
    }
    if (may_ask_acm && (flags & RAI_PASSIVE) == 0) {
        add_cached_route(list, (flags & (RAI_NUMERICHOST | RAI_NOROUTE)) != 0);
    }
    return list;
}

int errno_of_lookup(int error) {
    switch (error) {
        case EAI_AGAIN:
            return EAGAIN;
        case EAI_MEMORY:
            return ENOMEM;
        case EAI_NONAME:
        case EAI_NODATA:
        case EAI_SERVICE:
        case EAI_FAIL:
            return ENOENT;
        default:
            return error < 0 ? EINVAL : error;
    }
}

}  // namespace hawser::cm
