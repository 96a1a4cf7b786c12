#include "cli/probe.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <vector>

#include "cli/attempt.hpp"
#include "common/base/host_and_port.hpp"
#include "common/base/scope_exit.hpp"
#include "common/base/text.hpp"
#include "common/diagnose/machine.hpp"
#include "common/diagnose/way.hpp"
#include "common/diagnose/words.hpp"

namespace hawser::cli {
namespace {

// Returns 0 or an EAI_ code.
int look_up(const std::string& host, uint16_t port, int family, std::vector<Address>& addresses) {
    const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int code = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
        return code;
    }
    const base::ScopeExit release{[found] { ::freeaddrinfo(found); }};
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
        addresses.push_back(Address{entry->ai_addr}.with_port(port));
    }
    return 0;
}

// RoCE takes its packet size from this end's interface alone, and connecting sends only small packets.
std::optional<Finding> jumbo_note(const rdma_cm_id& id, const Address& peer) {
    ibv_port_attr port{};
    if (id.route.num_paths == 0 || id.route.path_rec->mtu <= IBV_MTU_1024 ||
        ::ibv_query_port(id.verbs, id.port_num, &port) != 0 || port.link_layer != IBV_LINK_LAYER_ETHERNET) {
        return std::nullopt;
    }
    constexpr unsigned headers = 64;
    const unsigned size = 128U << id.route.path_rec->mtu;
    return Finding{
        "peer",
        Verdict::note,
        {diagnose::Cause::mtu,
         fmt::format("this end's MTU gives packets of {} bytes, which were not tried; they are lost if the "
                     "peer or a switch has a smaller MTU",
                     size),
         fmt::format("try `ping -M do -s {} {}`", size + headers,
                     diagnose::shell_word(diagnose::host_text(peer.native())))}};
}

// A request from another network namespace stalls a Soft-RoCE device for the whole host.
std::optional<diagnose::Diagnosis> stall_risk(const diagnose::Machine& machine, const Address& source,
                                              const Address& peer) {
    auto fault = diagnose::loss_fault(machine, source.native(), peer.native());
    return fault && fault->cause == diagnose::Cause::other_namespace ? fault : std::nullopt;
}

Findings try_address(const Address& source, const Address& peer, Seconds timeout) {
    const diagnose::Machine machine = diagnose::survey(source.native(), peer.native());
    auto fault = diagnose::way_fault(machine, source.native(), peer.native());
    fault = fault ? fault : stall_risk(machine, source, peer);
    if (fault) {
        return {{"peer", Verdict::fault, *fault}};
    }
    Attempt attempt{source, peer, timeout};
    if (!attempt.resolve() || (peer.port() != 0 && !attempt.connect() && !attempt.refused_by_link())) {
        const diagnose::Diagnosis found = attempt.diagnosis();
        fault =
            found.cause == diagnose::Cause::peer_silent ? self_test(machine, attempt.source()) : std::nullopt;
        return {{"peer", Verdict::fault, fault.value_or(found)}};
    }
    const char* connected = attempt.refused_by_link() ? "has a Hawser listener" : "accepted a connection";
    Findings findings{all_well(
        "peer", fmt::format("{} {}, through {}", diagnose::address_text(peer.native()),
                            peer.port() != 0 ? connected : "resolves (give a port to try RDMA itself)",
                            base::printable(::ibv_get_device_name(attempt.id().verbs->device))))};
    if (auto note = jumbo_note(attempt.id(), peer)) {
        findings.push_back(*std::move(note));
    }
    return findings;
}

bool connecting_may_do_harm() {
    if (diagnose::survey().soft_roce_elsewhere) {
        return true;
    }
    int count = 0;
    ibv_context** devices = ::rdma_get_devices(&count);
    if (devices == nullptr) {
        return false;
    }
    const base::ScopeExit release{[devices] { ::rdma_free_devices(devices); }};
    return std::any_of(devices, devices + count, faults_on_foreign_reply);
}

}  // namespace

Probe::Probe(const EndOptions& options) : timeout_(options.timeout) {
    const base::HostAndPort target = base::split_host_and_port(options.address);
    if (target.fault != nullptr || target.host.empty() || target.port == 0) {
        throw UsageError{fmt::format(
            "'{}' is not HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535", options.address)};
    }
    host_ = target.host;
    port_ = target.port.value_or(0);
    if (!options.from.empty()) {
        const std::optional<Address> source = Address::parse(options.from);
        if (!source) {
            throw UsageError{fmt::format("--from wants a numeric address, not '{}'", options.from)};
        }
        source_ = *source;
    }
}

Findings Probe::run() const {
    std::vector<Address> addresses;
    if (const int code = look_up(host_, port_, source_.family(), addresses)) {
        return {{"peer", Verdict::fault, diagnose::look_up_fault(host_, code)}};
    }
    Findings furthest;
    for (const Address& peer : addresses) {
        Findings findings = try_address(source_, peer, timeout_);
        if (findings[0].verdict == Verdict::ok) {
            return findings;
        }
        // The causes are listed from this machine outwards.
        if (furthest.empty() || findings[0].words.cause > furthest[0].words.cause) {
            furthest = std::move(findings);
        }
    }
    return furthest;
}

std::optional<diagnose::Diagnosis> self_test(const diagnose::Machine& machine, const Address& local) {
    constexpr Seconds patience{3};
    const Address address = local.with_port(0);
    const auto own = diagnose::find_address(machine, address.native());
    const auto port = own ? diagnose::serving_port(machine, own->interface, address.native()) : std::nullopt;
    Attempt closed_port{address, {}, {}};
    if (!port || !port->device.soft_roce || !closed_port.bind()) {
        return std::nullopt;
    }
    Attempt attempt{address, closed_port.source(), patience};
    if (!attempt.resolve() || attempt.connect() ||
        attempt.diagnosis().cause != diagnose::Cause::peer_silent) {
        return std::nullopt;
    }
    return diagnose::stalled_port(*port, "a request to its own address got no answer");
}

std::string safe_address(const EndOptions& end) {
    const base::HostAndPort target = base::split_host_and_port(end.address);
    const std::optional<Address> source = end.from.empty() ? Address{} : Address::parse(end.from);
    std::vector<Address> addresses;
    // The library has the words for a bad address.
    if (target.fault != nullptr || target.port.value_or(0) == 0 || !source || !connecting_may_do_harm() ||
        look_up(std::string{target.host}, *target.port, source->family(), addresses) != 0) {
        return end.address;
    }
    std::vector<Address> harmless;
    diagnose::Diagnosis furthest;
    for (const Address& peer : addresses) {
        Attempt attempt{source->empty() ? *source : source->with_port(0), peer, end.timeout};
        if (auto risk = stall_risk(diagnose::survey(source->native(), peer.native()), *source, peer)) {
            furthest = risk->cause >= furthest.cause ? *std::move(risk) : furthest;
        } else if (attempt.resolve() && (!attempt.needs_known_listener() || attempt.find_listener())) {
            if (attempt.found_listener()) {
                return peer.to_string();
            }
            harmless.push_back(peer);
        } else if (auto found = attempt.diagnosis(); found.cause >= furthest.cause) {
            furthest = std::move(found);
        }
    }
    if (harmless.empty()) {
        throw std::runtime_error{furthest.fix.empty() ? furthest.what
                                                      : furthest.what + ". Fix: " + furthest.fix};
    }
    return harmless.size() == addresses.size() ? end.address : harmless[0].to_string();
}

}  // namespace hawser::cli
