// The memory that each end of a link has offered to the other, and the revoking of this end's.
//
// To revoke, an end withdraws its offers and sends `revoke`. The peer stops the transfers that use them,
// waits for those that its carrier has begun, and answers `revoked`. Without that answer in time, the link is
// ended.
#pragma once

#include <map>

#include <hawser/pages.hpp>

#include "libhawser/link/link.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

// The inside of a RemoteHandle.
struct PeerOffer {
    RemoteRegion region;
    const void* owner = nullptr;  // its link's Offers, until it is withdrawn
    bool replaced = false;        // by another of its name, so that its memory may well still be there
};

class Offers {
public:
    explicit Offers(Link& link);
    ~Offers();

    // This end's.
    void watch_regions();  // once the link is up
    Result<> offer(uint32_t name, RegionState* region) noexcept;
    Operation<> revoke(RegionState* region, const Until& until);

    // The peer's. A Handle is a RemoteHandle or a RemoteRegion.
    template <class Handle>
    Operation<Handle> find(uint32_t name, const Until& until);
    [[nodiscard]] std::shared_ptr<const PeerOffer> find(const RemoteRegion& region) const;
    [[nodiscard]] bool stands(const PeerOffer& offer) const { return offer.owner == this; }
    [[nodiscard]] bool must_stop_using(const PeerOffer& offer) const {
        return !stands(offer) && (!offer.replaced || owes_answer());
    }

    Violation on_record(const Record& record);
    bool take_withdrawals() { return std::exchange(withdrawn_, false); }
    [[nodiscard]] bool owes_answer() const { return asked_.has_value(); }
    void answer();  // once no transfer uses a withdrawn offer

    void advance();

private:
    struct Search {
        uint32_t name = 0;
    };
    struct Revocation {
        RegionState* region = nullptr;
        uint32_t serial = 0;
        bool answered = false;
    };
    using Revoking = WaitQueue<void, Revocation>::Waiter;

    template <class Handle>
    auto& searches();
    [[nodiscard]] Result<> check_own(const RegionState* region) const;
    void withdraw(const RegionState& region);
    void on_region_gone(const RegionState& region);
    void force(const char* why);
    Violation on_offer(const Offer& offer);
    Violation on_revoked(uint32_t serial);
    void drop_peer_offer(uint32_t name);

    Link& link_;
    std::map<uint32_t, const RegionState*> offered_;
    uint32_t last_serial_ = 0;
    uint32_t answered_serial_ = 0;
    WaitQueue<void, Revocation> revocations_;

    std::map<uint32_t, std::shared_ptr<PeerOffer>> peer_offers_;
    bool withdrawn_ = false;
    std::optional<uint32_t> asked_;
    WaitQueue<RemoteHandle, Search> handle_searches_;
    WaitQueue<RemoteRegion, Search> region_searches_;
};

}  // namespace hawser::detail
