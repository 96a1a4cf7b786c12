// A link's reads and writes of the peer's memory, singly and in batches. They finish in the order of
// starting.
#pragma once

#include "libhawser/transfer/offers.hpp"
#include "libhawser/transfer/runs.hpp"

namespace hawser::detail {

// Each note that is expected is later sent or given up.
class NoteSender {
public:
    virtual Result<> expect_note(size_t size) = 0;
    virtual Operation<> send_note(Bytes note) = 0;
    virtual void give_up_note() = 0;

protected:
    ~NoteSender() = default;
};

class OneSided {
public:
    using Kind = WorkRequest::Kind;

    OneSided(Link& link, NoteSender& notes);

    [[nodiscard]] Offers& offers() { return offers_; }

    Operation<> move(Kind kind, ByteSpan local, RemoteMemory raw, const Until& until);
    Operation<> move(Kind kind, ByteSpan local, const RemoteRegion& remote, uint64_t offset,
                     const Until& until);
    Operation<> move(Kind kind, ByteSpan local, const RemoteHandle& remote, uint64_t offset,
                     const Until& until);
    Operation<> move_pages(Kind kind, ByteSpan local, const RemoteHandle& remote, const PageList& list,
                           Bytes note, const Until& until);

    // Moves are numbered from 0. Those below settled() have finished.
    [[nodiscard]] uint64_t started() const { return started_; }
    [[nodiscard]] uint64_t settled() const { return moves_.empty() ? started_ : moves_.front()->number; }
    [[nodiscard]] bool busy() const { return !moves_.empty(); }
    void advance();

private:
    struct MoveState {
        Transfer transfer;
        uint64_t number = 0;
        std::shared_ptr<const PeerOffer> offer;  // null for a raw key that is no offer's
        std::optional<std::errc> interruption;

        // Of a batch.
        std::vector<Run> runs;
        size_t entries = 0;
        std::vector<std::byte> note;  // empty unless it is owed
        std::optional<Operation<>> sending_note;
    };
    using Move = WaitQueue<void, MoveState>::Waiter;

    // describe(move) returns the plan, or refuses.
    template <class Describe>
    Operation<> start(Kind kind, const Until& until, Describe describe);
    [[nodiscard]] Result<> check_access(Kind kind, const RemoteRegion& remote, const PeerOffer* offer) const;
    Operation<> move_within(Kind kind, ByteSpan local, const RemoteRegion& remote,
                            std::shared_ptr<const PeerOffer> offer, uint64_t offset, const Until& until);
    [[nodiscard]] bool is_withdrawn(const Move& move) const {
        return move.offer && offers_.must_stop_using(*move.offer);
    }
    bool review(Move& move);
    [[nodiscard]] Error failure_of(const Move& move) const;
    void finish(Move& move, const Result<>& outcome);
    void interrupt(Move& move, std::errc why);

    Link& link_;
    NoteSender& notes_;
    Offers offers_;
    WaitQueue<void, MoveState> moves_;
    uint64_t started_ = 0;
};

}  // namespace hawser::detail
