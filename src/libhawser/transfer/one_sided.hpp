// A stream's offers of memory, and its reads and writes of the peer's.
#pragma once

#include <map>

#include "libhawser/link/link.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class OneSided {
public:
    explicit OneSided(Link& link) : link_(link) {}

    Result<> offer(uint32_t name, const RegionState* region) noexcept;
    Operation<RemoteRegion> find(uint32_t name, const Until& until);
    Violation on_record(const Record& record);

    // With `within`, the transfer is checked against the offer first.
    Operation<> transfer(const Transfer::Plan& plan, const RemoteRegion* within, const Until& until);

    [[nodiscard]] bool busy() const { return !moves_.empty(); }
    void advance();

private:
    struct Search final : Waiter<RemoteRegion> {
        explicit Search(OneSided& its_owner) : Waiter(its_owner.link_.reactor()), owner(its_owner) {}
        void on_interrupt(std::errc why) override {
            owner.searches_.finish(*this, interruption_error(why, owner.link_.site(Step::wait)));
        }

        OneSided& owner;
        uint32_t name = 0;
    };

    struct Move final : Waiter<void> {
        explicit Move(OneSided& its_owner) : Waiter(its_owner.link_.reactor()), owner(its_owner) {}
        void on_interrupt(std::errc why) override { owner.interrupt(*this, why); }
        void on_overdue() override {
            transfer.stop();
            owner.review(*this);
        }

        OneSided& owner;
        Transfer transfer;
    };

    void withdraw(const RegionState& region);
    [[nodiscard]] Result<> check(const Transfer::Plan& plan, const RemoteRegion& within) const;
    bool review(Move& move, std::errc why = std::errc::timed_out);
    void interrupt(Move& move, std::errc why);

    Link& link_;
    std::map<uint32_t, const RegionState*> offered_;
    std::map<uint32_t, RemoteRegion> peer_offers_;
    WaitQueue<Search> searches_;
    WaitQueue<Move> moves_;
};

}  // namespace hawser::detail
