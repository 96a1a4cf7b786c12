// Percentiles of any number of times, in fixed memory, to within 1%.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>

namespace hawser::cli {

class Histogram {
public:
    void add(std::chrono::nanoseconds time) {
        const auto value = static_cast<uint64_t>(std::max<int64_t>(time.count(), 0));
        const int shift = std::max(static_cast<int>(std::bit_width(value)) - precision_bits, 0);
        ++buckets_[(static_cast<size_t>(shift) << precision_bits) + static_cast<size_t>(value >> shift)];
        ++count_;
        least_ = std::min(least_, value);
        most_ = std::max(most_, value);
    }

    [[nodiscard]] uint64_t count() const { return count_; }

    // The least time that this percentage of the samples does not exceed. 0 and 100 are exact.
    [[nodiscard]] std::chrono::nanoseconds percentile(double percent) const {
        const auto rank =
            static_cast<uint64_t>(std::ceil((percent * static_cast<double>(count_) / 100) - 1e-9));
        uint64_t seen = 0;
        for (size_t index = 0; index < buckets_.size() && count_ != 0; ++index) {
            seen += buckets_[index];
            if (seen >= rank) {
                const uint64_t top =
                    (((index & ((1U << precision_bits) - 1)) + uint64_t{1}) << (index >> precision_bits)) - 1;
                return std::chrono::nanoseconds{std::clamp(top, least_, most_)};
            }
        }
        return {};
    }

private:
    static constexpr int precision_bits = 8;

    std::array<uint64_t, (64 - precision_bits) << precision_bits> buckets_{};
    uint64_t count_ = 0;
    uint64_t least_ = UINT64_MAX;
    uint64_t most_ = 0;
};

}  // namespace hawser::cli
