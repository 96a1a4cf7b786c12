#include "libhawser/blocks/ring_target.hpp"

#include "common/base/text.hpp"

namespace hawser::detail {
namespace {

// A piece that has its place in the ring can't be taken back, so a deadline has to wait for these.
constexpr uint64_t largest_ring_piece = uint64_t{2} << 20;
constexpr uint64_t most_chunks_in_a_piece = 256;
constexpr size_t most_bytes_out = size_t{4} << 20;
constexpr size_t most_pieces_out = 16;

}  // namespace

RingTarget::RingTarget(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings,
                       const Stride& stride)
    : stripes_{stride.offset, stride.chunk, stride.gap},
      channel_(std::make_shared<NoteChannel>(reactor, settings)) {}

Violation RingTarget::on_note(const Note& received) {
    if (const auto* free = std::get_if<note::Free>(&received); free != nullptr && welcomed()) {
        if (free->limit < ring_.limit || free->limit - sequence_ > ring_.places.size()) {
            return "more room than its ring has";
        }
        ring_.limit = free->limit;
    } else if (const auto* welcome = std::get_if<note::Welcome>(&received);
               welcome != nullptr && !welcomed()) {
        ring_ = *welcome;
        sequence_ = ring_.first_sequence;
        share_ = stripes_.share_of(ring_.block_size);
        return share_ == 0 ? "a ring whose blocks end before this sender's part" : nullptr;
    } else if (const auto* refused = std::get_if<note::Refused>(&received);
               refused != nullptr && !welcomed()) {
        refusal_ =
            make_error(std::errc::connection_refused, link().site(Step::handshake),
                       "the receiver refused this sender: " + base::printable(refused->why.substr(0, 256)));
        link().end(*refusal_, Goodbye::dropped);
    } else {
        return "a note out of turn";
    }
    return nullptr;
}

size_t RingTarget::room() const {
    if (sequence_ >= ring_.limit || bytes_out_ >= most_bytes_out || pieces_.size() >= most_pieces_out) {
        return 0;
    }
    const uint64_t chunks = stripes_.contiguous() ? UINT64_MAX : most_chunks_in_a_piece * stripes_.chunk;
    return static_cast<size_t>(std::min({share_ - used_, largest_ring_piece, chunks}));
}

void RingTarget::reserve_piece() {
    if (spare_pieces_.empty()) {
        spare_pieces_.emplace_back();
    }
}

void RingTarget::write(ByteView bytes, WriteProgress& progress) {
    pieces_.splice(pieces_.end(), spare_pieces_, spare_pieces_.begin());
    Piece& piece = pieces_.back();
    piece.write = &progress;
    piece.end = progress.issued + bytes.size();
    piece.fills.reset();
    ++progress.pieces_out;
    bytes_out_ += bytes.size();

    const note::Welcome::Place place = ring_.places[static_cast<size_t>(sequence_ % ring_.places.size())];
    link().start_transfer(
        piece.transfer,
        {WorkRequest::Kind::write, as_source(bytes), {place.address, place.key}, stripes_, used_});
    used_ += bytes.size();
    if (used_ == share_) {
        piece.fills = note::Filled{sequence_++, std::exchange(used_, 0)};
    }
}

void RingTarget::reap() {
    while (!pieces_.empty() && pieces_.front().transfer.finished()) {
        Piece& piece = pieces_.front();
        if (piece.transfer.error) {
            link().end(*piece.transfer.error, Goodbye::resources);  // what follows would leave a hole
        } else if (piece.transfer.whole()) {
            piece.write->landed = std::max(piece.write->landed, piece.end);
            if (piece.fills) {
                channel_->tell(*piece.fills);
            }
        }
        --piece.write->pieces_out;
        bytes_out_ -= piece.transfer.plan.local.size();
        spare_pieces_.splice(spare_pieces_.end(), pieces_, pieces_.begin());
    }
}

bool RingTarget::has_piece_of(const WriteProgress& progress) const {
    return std::any_of(pieces_.begin(), pieces_.end(),
                       [&](const Piece& piece) { return piece.write == &progress; });
}

void RingTarget::finish() {
    if (finished_ || link().ended()) {
        return;
    }
    finished_ = true;
    if (used_ > 0) {
        channel_->tell(note::Filled{sequence_++, used_});
    }
    channel_->tell(note::Finish{});
    channel_->start_closing();
}

Result<> RingTarget::outcome() const {
    return finished_ ? channel_->closing_result() : failure(Step::close);
}

}  // namespace hawser::detail
