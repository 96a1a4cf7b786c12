// A position in a caller's array of iovec.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>

#include "common/base/result.hpp"

namespace hawser::rsocket {

class IovecCursor {
public:
    static base::Result<IovecCursor> of(const iovec* pieces, size_t count) {
        if (count > 0 && pieces == nullptr) {
            return base::Errno{EFAULT};
        }
        size_t total = 0;
        for (size_t i = 0; i < count; ++i) {
            if (pieces[i].iov_len > SSIZE_MAX - total) {
                return base::Errno{EINVAL};
            }
            total += pieces[i].iov_len;
        }
        return IovecCursor{pieces, count, total};
    }

    [[nodiscard]] size_t left() const { return left_; }
    [[nodiscard]] size_t done() const { return total_ - left_; }

    [[nodiscard]] bool has_null_buffer() const {
        return std::any_of(next_, end_, [](const iovec& at) { return at.iov_len > 0 && !at.iov_base; });
    }

    // Each of these moves on by `bytes`, which is no more than left().
    void gather(uint8_t* to, size_t bytes) {
        walk(bytes, [&](uint8_t* piece, size_t at, size_t length) { std::memcpy(to + at, piece, length); });
    }
    void scatter(const uint8_t* from, size_t bytes) {
        walk(bytes, [&](uint8_t* piece, size_t at, size_t length) { std::memcpy(piece, from + at, length); });
    }
    void pass_over(size_t bytes) {
        walk(bytes, [](uint8_t*, size_t, size_t) {});
    }

private:
    IovecCursor(const iovec* pieces, size_t count, size_t total)
        : next_(pieces), end_(pieces + count), total_(total), left_(total) {}

    template <class Step>
    void walk(size_t bytes, Step step) {
        left_ -= bytes;
        for (size_t at = 0; at < bytes;) {
            while (used_ == next_->iov_len) {
                ++next_;
                used_ = 0;
            }
            const size_t length = std::min(bytes - at, next_->iov_len - used_);
            step(static_cast<uint8_t*>(next_->iov_base) + used_, at, length);
            used_ += length;
            at += length;
        }
    }

    const iovec* next_;
    const iovec* end_;
    size_t used_ = 0;  // of *next_
    size_t total_;
    size_t left_;
};

}  // namespace hawser::rsocket
