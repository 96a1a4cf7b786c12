// Large data that skips the buffers: one end says `want`, the other grants memory, and the first writes there
// and says `wrote`. This keeps the state of both directions, and sends nothing itself.
#pragma once

#include <optional>

#include "libhawser/link/frame.hpp"
#include "libhawser/memory/regions.hpp"

namespace hawser::detail {

class DirectWrites {
public:
    // The peer's writes. Its data records come here once their order has been checked.
    Violation on_data_record(const Record& record) {
        if (record.type == RecordType::want) {
            want_ = decode_want(record);
        } else if (record.type == RecordType::wrote) {
            if (record.number() > granted_.bytes.size()) {
                return "a direct write longer than its grant";
            }
            stop();
        }
        return nullptr;
    }

    [[nodiscard]] bool peer_wants_to_write() const { return want_.has_value(); }
    [[nodiscard]] bool granting() const { return !granted_.bytes.empty(); }
    [[nodiscard]] bool has_granted(ByteView memory) const {
        return granting() && covers(memory, granted_.bytes);
    }

    // Each gives the answer to the peer's `want`. Memory that can't be registered is declined.
    Grant decline() { return {std::exchange(want_, std::nullopt)->serial}; }
    Grant grant(ByteSpan into, RegionTable& regions) {
        granted_ = regions.pin_for_peer(into.first(std::min<size_t>(into.size(), want_->size)));
        return {decline().serial, static_cast<uint32_t>(granted_.bytes.size()), granted_.address,
                granted_.remote_key};
    }

    void stop() {
        want_.reset();
        granted_ = {};
    }

    // This end's writes. An answer to an earlier `want` is ignored.
    Want next_want(uint32_t size) {
        answer_.reset();
        return {++serial_, size};
    }
    void on_grant(const Grant& answer) { answer_ = answer.serial == serial_ ? answer : answer_; }
    std::optional<Grant> take_answer() { return std::exchange(answer_, std::nullopt); }

private:
    std::optional<Want> want_;  // the peer's, not yet answered
    Pin granted_;               // where the peer may write now
    uint32_t serial_ = 0;
    std::optional<Grant> answer_;
};

}  // namespace hawser::detail
