// Entry points for addresses, routes and look-ups.
#include "librdmacm/api/entry.hpp"
#include "librdmacm/cm/address_families.hpp"
#include "librdmacm/cm/lookup/lookup.hpp"

using namespace hawser;
using namespace hawser::rdmacm;

HAWSER_EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
    return enter_id({__func__, Step::bind, id, addr}, [&](cm::Id& self) { return self.bind(addr); });
}

HAWSER_EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
    return enter_id({__func__, Step::resolve_address, id, src_addr, dst_addr},
                    [&](cm::Id& self) { return self.resolve_address(src_addr, dst_addr, timeout_ms); });
}

HAWSER_EXPORT int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
    return enter_id({__func__, Step::resolve_route, id},
                    [&](cm::Id& self) { return self.resolve_route(timeout_ms); });
}

HAWSER_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) {
    return id != nullptr ? cm::port_of(rdma_get_local_addr(id)) : 0;
}

HAWSER_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) {
    return id != nullptr ? cm::port_of(rdma_get_peer_addr(id)) : 0;
}

HAWSER_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                                   rdma_addrinfo** res) {
    const base::Status status =
        base::guarded([&] { return produce(res, [&] { return cm::look_up(node, service, hints); }); });
    const bool from_resolver = status.error() < 0;
    if (!status) {
        report_failure({__func__, from_resolver ? Step::look_up : Step::open}, status.error());
        errno = cm::errno_of_lookup(status.error());
    }
    return from_resolver ? status.error() : base::to_c(status);
}

HAWSER_EXPORT void rdma_freeaddrinfo(rdma_addrinfo* res) {
    enter_quietly(res, [&] { const cm::AddressInfo list{res}; });
}

HAWSER_EXPORT int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service,
                                        const rdma_addrinfo* hints) {
    return enter_id({__func__, Step::other, id},
                    [&](cm::Id& self) { return self.start_lookup(node, service, hints); });
}

HAWSER_EXPORT int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** info) {
    return enter_id({__func__, Step::other, id},
                    [&](cm::Id& self) { return produce(info, [&] { return self.take_lookup(); }); });
}
