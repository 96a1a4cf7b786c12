// Big-endian fields, written and read one after another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "common/base/byte_order.hpp"

namespace hawser::detail {

using ByteView = std::span<const std::byte>;
using ByteSpan = std::span<std::byte>;

// The caller provides the room.
class FieldWriter {
public:
    explicit FieldWriter(std::byte* to) : start_(to), next_(to) {}

    template <std::unsigned_integral T>
    FieldWriter& put(T value) {
        base::store_big_endian(next_, value);
        next_ += sizeof value;
        return *this;
    }

    FieldWriter& put(ByteView bytes) {
        if (!bytes.empty()) {
            std::memcpy(next_, bytes.data(), bytes.size());
        }
        next_ += bytes.size();
        return *this;
    }

    [[nodiscard]] size_t size() const { return next_ - start_; }

private:
    std::byte* start_;
    std::byte* next_;
};

// Reading past the end gives zeros and is remembered, so that a parser checks once.
class FieldReader {
public:
    explicit FieldReader(ByteView from) : rest_(from) {}

    template <std::unsigned_integral T>
    T get() {
        const ByteView field = take(sizeof(T));
        return field.empty() ? 0 : base::load_big_endian<T>(field.data());
    }

    ByteView take(size_t size) {
        if (size > rest_.size()) {
            overrun_ = true;
            rest_ = {};
            return {};
        }
        return std::exchange(rest_, rest_.subspan(size)).first(size);
    }

    ByteView take_rest() { return take(rest_.size()); }
    [[nodiscard]] bool ended_exactly() const { return !overrun_ && rest_.empty(); }
    [[nodiscard]] bool overrun() const { return overrun_; }

private:
    ByteView rest_;
    bool overrun_ = false;
};

}  // namespace hawser::detail
