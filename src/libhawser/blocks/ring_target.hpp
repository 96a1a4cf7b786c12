// One receiver's ring, as its sender sees it.
#pragma once

#include <list>

#include "libhawser/blocks/note_channel.hpp"

namespace hawser::detail {

struct WriteProgress {
    size_t issued = 0;  // bytes that have their place in the ring
    size_t landed = 0;
    size_t pieces_out = 0;
};

class RingTarget {
public:
    RingTarget(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings, const Stride& stride);
    ~RingTarget() { channel_->drop(); }
    RingTarget(const RingTarget&) = delete;
    RingTarget& operator=(const RingTarget&) = delete;

    [[nodiscard]] NoteChannel& channel() const { return *channel_; }
    [[nodiscard]] Link& link() const { return channel_->link(); }
    [[nodiscard]] const Stripes& stripes() const { return stripes_; }
    [[nodiscard]] bool welcomed() const { return share_ != 0; }
    [[nodiscard]] uint64_t block_size() const { return ring_.block_size; }
    [[nodiscard]] uint64_t share() const { return share_; }
    [[nodiscard]] uint64_t sequence() const { return sequence_; }
    [[nodiscard]] Error failure(Step step) const { return refusal_ ? *refusal_ : link().failure(step); }

    Violation on_note(const Note& received);

    [[nodiscard]] size_t room() const;  // for the next piece
    void reserve_piece();               // may throw bad_alloc
    void write(ByteView bytes, WriteProgress& progress);
    void reap();
    [[nodiscard]] bool has_piece_of(const WriteProgress& progress) const;

    void finish();
    [[nodiscard]] Result<> outcome() const;  // once the link has ended

private:
    // Part of a write that lies within one block.
    struct Piece {
        Transfer transfer;
        WriteProgress* write = nullptr;
        size_t end = 0;  // within the write
        std::optional<note::Filled> fills;
    };

    Stripes stripes_;
    note::Welcome ring_{};
    std::optional<Error> refusal_;
    uint64_t share_ = 0;
    uint64_t sequence_ = 0;
    uint64_t used_ = 0;  // of the share of that block
    size_t bytes_out_ = 0;
    bool finished_ = false;
    std::list<Piece> pieces_;
    std::list<Piece> spare_pieces_;
    std::shared_ptr<NoteChannel> channel_;
};

}  // namespace hawser::detail
