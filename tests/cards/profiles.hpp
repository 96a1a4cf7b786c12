// What each modelled card grants and refuses, as read from its driver and provider. Where the firmware
// supplies a figure, the software device's stands in.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace hawser::test {

struct CardProfile {
    enum class ExcessInline : uint8_t { refused, refused_without_errno, cut_to_the_most };
    enum class Windows : uint8_t {
        work,
        only_advertised,
        absent
    };  // soft iWARP beneath has none in any case

    std::string_view name;
    uint32_t most_inline = UINT32_MAX;
    ExcessInline excess_inline = ExcessInline::refused;
    uint32_t inline_step = 1;  // the grant is a multiple of this, within the most
    bool ignores_inline_flag = false;
    int domains = INT_MAX;
    bool provider_takes_a_domain = false;
    uint32_t least_requests = 0;  // a smaller queue is granted this many
    int most_requests = INT_MAX;
    int most_completions = INT_MAX;
    int send_entries = INT_MAX;  // scatter entries in a request
    int receive_entries = INT_MAX;
    int reads_in = INT_MAX;
    int reads_out = INT_MAX;
    Windows windows = Windows::work;
    uint64_t largest_window = UINT64_MAX;
    bool has_dmabuf = false;
    bool has_multicast = true;
    bool detaches_at_once = false;  // on removal; commands then give EIO
    bool arms_at_next_poll = false;
    int post_to_stopped_qp = 0;  // what the post returns; 0 leaves it to the software device
};

// tests/run says which software device lies beneath each.
constexpr std::array card_profiles{
    CardProfile{.name = "mlx5",
                .inline_step = 64,
                .largest_window = uint64_t{1} << 31,
                .has_dmabuf = true,
                .detaches_at_once = true},
    // With fixed-size work requests.
    CardProfile{.name = "bnxt_re",
                .most_inline = 96,
                .excess_inline = CardProfile::ExcessInline::refused_without_errno,
                .domains = 65536,
                .send_entries = 6,
                .receive_entries = 6,
                .reads_in = 126,
                .reads_out = 126,
                .windows = CardProfile::Windows::only_advertised,
                .has_dmabuf = true,
                .detaches_at_once = true},
    // The X722, which has the lower limits and speaks iWARP.
    CardProfile{.name = "irdma",
                .most_inline = 48,
                .domains = 32768,
                .provider_takes_a_domain = true,
                .least_requests = 64,
                .send_entries = 3,
                .receive_entries = 3,
                .reads_in = 63,
                .reads_out = 127,
                .has_dmabuf = true,
                .detaches_at_once = true},
    // HIP08.
    CardProfile{.name = "hns",
                .most_inline = 32,
                .excess_inline = CardProfile::ExcessInline::cut_to_the_most,
                .least_requests = 64,
                .detaches_at_once = true},
    CardProfile{.name = "ionic",
                .domains = 1024,
                .most_requests = 65535,
                .most_completions = 65435,
                .send_entries = 8,
                .receive_entries = 8,
                .reads_in = 16,
                .reads_out = 16,
                .has_dmabuf = true,
                .has_multicast = false,
                .detaches_at_once = true,
                .arms_at_next_poll = true},
    CardProfile{.name = "hfi1",
                .most_inline = 0,
                .excess_inline = CardProfile::ExcessInline::cut_to_the_most,
                .ignores_inline_flag = true,
                .domains = 65535,
                .most_requests = 16383,
                .most_completions = 3145727,
                .send_entries = 96,
                .receive_entries = 96,
                .reads_in = 16,
                .reads_out = 16,
                .windows = CardProfile::Windows::absent},
    // It always grants 280 inline bytes, but soft iWARP beneath it takes only 80.
    CardProfile{.name = "cxgb4",
                .most_inline = 80,
                .inline_step = 80,
                .domains = 65536,
                .receive_entries = 4,
                .reads_in = 32,
                .reads_out = 32,
                .post_to_stopped_qp = -EINVAL},
};

// The card that tests/cards/as-card has put this process on. Without one, it is the software device as it is.
inline const CardProfile& card() {
    static constexpr CardProfile software_device{};
    static const auto* const chosen = [] {
        const char* name = getenv("TEST_CARD");
        const auto* found = std::ranges::find(card_profiles, name != nullptr ? name : "", &CardProfile::name);
        return found != card_profiles.end() ? found : &software_device;
    }();
    return *chosen;
}

}  // namespace hawser::test
