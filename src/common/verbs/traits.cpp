#include "common/verbs/traits.hpp"

#include <algorithm>

namespace hawser::verbs {
namespace {

constexpr uint32_t soft_iwarp_vendor = 0x626d74;
constexpr uint32_t soft_roce_vendor = 0xffffff;

// The most that soft iWARP copies into a packet's header.
constexpr uint32_t soft_iwarp_short_payload = 24;

// A device with fewer domains than this would run out long before it runs out of QPs.
constexpr int ample_domains = 16384;
// Domains belong to the whole device, so a library takes only this fraction of scarce ones.
constexpr int domain_shares = 64;

// The length is one byte, and the software driver wraps it when it adds four bytes of its own.
constexpr uint8_t most_iwarp_data = 251;

constexpr TransportTraits infiniband_traits{};
constexpr TransportTraits iwarp_traits{
    .has_immediate_data = false,
    .has_datagrams = false,
    .has_path_records = false,
    .completion_means_delivery = false,
    .disconnects_by_message = false,
    .reply_gives_read_depths = false,
    .has_rnr_retry = false,
    .acceptor_may_send_first = false,
    .can_withdraw_handshake = false,
    .has_fixed_path = false,
    .has_own_ports = false,
    .has_silent_handshake = false,
    .most_request_data = most_iwarp_data,
    .most_accept_data = most_iwarp_data,
    .most_reject_data = most_iwarp_data,
    .disconnect_state = IBV_QPS_SQD,
    .read_target_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
};

}  // namespace

const TransportTraits& TransportTraits::of(const ibv_context* device) {
    const bool iwarp = device != nullptr && device->device->transport_type == IBV_TRANSPORT_IWARP;
    return iwarp ? iwarp_traits : infiniband_traits;
}

Traits Traits::of(const ibv_context& device, const ibv_device_attr& limits) {
    Traits traits{TransportTraits::of(&device)};
    traits.advertises_windows = (limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0 &&
                                limits.max_mw > 0 &&
                                (traits.read_target_access & IBV_ACCESS_REMOTE_WRITE) == 0;
    traits.ignores_window_bounds = traits.destroy_waits_for_packets = limits.vendor_id == soft_roce_vendor;
    if (limits.vendor_id == soft_iwarp_vendor) {
        traits.faults_on_foreign_reply = true;
        traits.receive_needs_entry = true;
        traits.has_bad_mapping_offset = true;
        traits.overtakes_reads = true;
        traits.blames_interrupted_send = true;
        traits.post_raises_sigpipe = true;
        traits.signal_from = static_cast<uint32_t>(page_size());
        traits.least_inline = soft_iwarp_short_payload;
    } else if (limits.max_pd < ample_domains) {
        traits.domain_budget = static_cast<unsigned>(std::max(limits.max_pd / domain_shares, 1));
    }
    return traits;
}

}  // namespace hawser::verbs
