#include "ibcmd/protocol/adapter.hpp"

#include <algorithm>
#include <bit>

#include "common/base/byte_order.hpp"
#include "ibcmd/protocol/timing.hpp"

namespace hawser::ibcmd {
namespace {

constexpr uint16_t full_member = 0x8000;
constexpr uint8_t exactly_selector = 2;
constexpr uint32_t flow_label_mask = 0xfffff;

std::optional<uint16_t> find_pkey(const AdapterPort& port, uint16_t pkey) {
    const auto partition = static_cast<uint16_t>(pkey & ~full_member);
    if (partition == 0) {
        return std::nullopt;  // marks an empty entry
    }
    for (const int wanted : {partition | full_member, int{partition}}) {
        const auto found = std::find(port.pkeys.begin(), port.pkeys.end(), wanted);
        if (found != port.pkeys.end()) {
            return static_cast<uint16_t>(found - port.pkeys.begin());
        }
    }
    return std::nullopt;
}

// A path record can't name a RoCE version, but only v2 crosses routers.
const PortGid* find_gid(const AdapterPort& port, const Path& path, const MadAddress* arrival) {
    const PortGid* best = nullptr;
    for (const PortGid& entry : port.gids) {
        if (entry.gid != std::bit_cast<Gid>(path.sgid)) {
            continue;
        }
        if (arrival != nullptr && arrival->global && arrival->port == port.number &&
            arrival->gid_index == entry.index) {
            return &entry;
        }
        const bool routed = path.hop_limit > 1;
        if (best == nullptr || (best->routable != routed && entry.routable == routed)) {
            best = &entry;
        }
    }
    return best;
}

MadAddress address_on(const AdapterPort& port, const Path& path, uint8_t gid_index, uint16_t pkey_index) {
    MadAddress address{
        .port = port.number, .pkey_index = pkey_index, .sl = static_cast<uint8_t>(path.sl & 15U)};
    if (!port.roce) {
        address.remote_lid = base::big_endian(path.dlid);
        address.path_bits = static_cast<uint8_t>(base::big_endian(path.slid) & ((1U << port.lmc) - 1));
    }
    if (port.roce || port.needs_grh || path.hop_limit > 0) {
        address.global = true;
        address.remote_gid = std::bit_cast<Gid>(path.dgid);
        address.gid_index = gid_index;
        address.hop_limit = path.hop_limit;
        address.traffic_class = path.traffic_class;
        address.flow_label = base::big_endian(path.flow_label) & flow_label_mask;
    }
    return address;
}

std::optional<QpRoute> route_on(const AdapterPort& port, const Path& path, const MadAddress* arrival) {
    const PortGid* source = find_gid(port, path, arrival);
    const std::optional<uint16_t> pkey_index = find_pkey(port, base::big_endian(path.pkey));
    if (source == nullptr || !pkey_index) {
        return std::nullopt;
    }
    return QpRoute{address_on(port, path, source->index, *pkey_index), path.rate,
                   clamp_timeout(path.packet_life_time + 1U), *source};
}

}  // namespace

const AdapterPort* Adapter::port(uint8_t number) const {
    const auto found = std::find_if(ports.begin(), ports.end(),
                                    [&](const AdapterPort& each) { return each.number == number; });
    return found != ports.end() ? &*found : nullptr;
}

bool Adapter::is_infiniband(uint8_t port_number) const {
    const AdapterPort* found = port(port_number);
    return found != nullptr && !found->roce;
}

std::optional<QpRoute> Adapter::route(const Path& path, const MadAddress* arrival) const {
    std::optional<QpRoute> best;
    for (const AdapterPort& each : ports) {
        const std::optional<QpRoute> found = route_on(each, path, arrival);
        if (found && (!best || (arrival != nullptr && arrival->port == each.number))) {
            best = found;
        }
    }
    return best;
}

void Adapter::follow_source_gid(QpRoute& route) const {
    const AdapterPort* own = port(route.address.port);
    if (own == nullptr || !route.source || !route.address.global) {
        return;
    }
    uint8_t index = missing_gid_index;
    for (const PortGid& entry : own->gids) {
        const bool same = entry.gid == route.source->gid && entry.routable == route.source->routable;
        // Each VLAN has the same link-local GID, so an entry that has stayed put wins.
        if (same && (index == missing_gid_index || entry.index == route.source->index)) {
            index = entry.index;
        }
    }
    route.address.gid_index = index;
}

WirePath to_wire(const Path& path, uint8_t ack_delay) {
    const bool local = path.hop_limit <= 1;
    return {
        .sender_lid = local ? base::big_endian(path.slid) : permissive_lid,
        .receiver_lid = local ? base::big_endian(path.dlid) : permissive_lid,
        .sender_gid = std::bit_cast<Gid>(path.sgid),
        .receiver_gid = std::bit_cast<Gid>(path.dgid),
        .flow_label = base::big_endian(path.flow_label),
        .rate = path.rate,
        .traffic_class = path.traffic_class,
        .hop_limit = path.hop_limit,
        .sl = path.sl,
        .subnet_local = local,
        .ack_timeout = ack_timeout(ack_delay, path.packet_life_time),
    };
}

Path from_wire(const WirePath& wire, uint16_t pkey, uint8_t mtu) {
    Path path{};
    std::copy(wire.sender_gid.begin(), wire.sender_gid.end(), path.dgid);
    std::copy(wire.receiver_gid.begin(), wire.receiver_gid.end(), path.sgid);
    path.dlid = base::big_endian(wire.sender_lid);
    path.slid = base::big_endian(wire.receiver_lid);
    path.flow_label = base::big_endian(wire.flow_label);
    path.reversible = 1;
    path.mtu = mtu;
    path.pkey = base::big_endian(pkey);
    path.hop_limit = wire.hop_limit;
    path.traffic_class = wire.traffic_class;
    path.sl = wire.sl;
    path.mtu_selector = path.rate_selector = path.packet_life_time_selector = exactly_selector;
    path.rate = wire.rate;
    path.packet_life_time = static_cast<uint8_t>(std::max(wire.ack_timeout - 1, 0));
    return path;
}

}  // namespace hawser::ibcmd
