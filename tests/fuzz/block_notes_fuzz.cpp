// Notes that decode survive encoding, and no run of them makes a ring hand out more than a block.
//
// The input is, for each note: a byte that chooses the sender, a byte of length, and the note.
#include <cstdlib>

#include "libhawser/blocks/block_notes.hpp"
#include "libhawser/blocks/ledger.hpp"

using namespace hawser::detail;

namespace {

constexpr uint64_t block_size = 1000;

// As a receiver does: a sender that breaks a rule is lost.
void apply_note(Ledger& ledger, std::optional<unsigned>& seat, const std::optional<Note>& read) {
    const auto* hello = read ? std::get_if<note::Hello>(&*read) : nullptr;
    const auto* filled = read ? std::get_if<note::Filled>(&*read) : nullptr;
    if (!seat) {
        if (hello != nullptr && ledger.refusal_of(hello->stripes) == nullptr) {
            seat = ledger.join(hello->stripes);
        }
    } else if (read && std::holds_alternative<note::Finish>(*read)) {
        ledger.finish(*seat);
        seat.reset();
    } else if (filled == nullptr || ledger.filled(*seat, filled->sequence, filled->bytes) != nullptr) {
        ledger.lose(*seat);
        seat.reset();
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Ledger ledger{block_size, 3, 2};
    std::optional<unsigned> seats[4];
    std::vector<std::byte> again;
    for (FieldReader input{std::as_bytes(std::span{data, size})}; !input.overrun();) {
        std::optional<unsigned>& seat = seats[input.get<uint8_t>() % std::size(seats)];
        const ByteView bytes = input.take(input.get<uint8_t>());
        const std::optional<Note> read = decode_note(bytes);
        if (read) {
            encode_note(*read, again);
            if (!std::equal(again.begin(), again.end(), bytes.begin(), bytes.end())) {
                std::abort();
            }
        }
        apply_note(ledger, seat, read);
        while (const auto block = ledger.take_completed()) {
            if (block->size > block->extent || block->extent > block_size ||
                (block->whole && block->damaged)) {
                std::abort();
            }
            ledger.give_back(block->sequence);
        }
    }
    return 0;
}
