// A stream's offers of memory, and its reads and writes of the peer's.
#pragma once

#include <map>

#include "libhawser/link/link.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class OneSided {
public:
    explicit OneSided(Link& link);

    Result<> offer(uint32_t name, const RegionState* region) noexcept;
    Operation<RemoteRegion> find(uint32_t name, const Until& until);
    Violation on_record(const Record& record);

    // With `within`, the transfer is checked against the offer first.
    Operation<> transfer(const Transfer::Plan& plan, const RemoteRegion* within, const Until& until);

    [[nodiscard]] bool busy() const { return !moves_.empty(); }
    void advance();

private:
    struct SearchState {
        uint32_t name = 0;
    };
    struct MoveState {
        Transfer transfer;
    };
    using Search = WaitQueue<RemoteRegion, SearchState>::Waiter;
    using Move = WaitQueue<void, MoveState>::Waiter;

    void withdraw(const RegionState& region);
    [[nodiscard]] Result<> check(const Transfer::Plan& plan, const RemoteRegion& within) const;
    bool review(Move& move, std::errc why = std::errc::timed_out);
    void interrupt(Move& move, std::errc why);

    Link& link_;
    std::map<uint32_t, const RegionState*> offered_;
    std::map<uint32_t, RemoteRegion> peer_offers_;
    WaitQueue<RemoteRegion, SearchState> searches_;
    WaitQueue<void, MoveState> moves_;
};

}  // namespace hawser::detail
