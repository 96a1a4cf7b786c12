// A position in the buffers of one send or receive.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace hawser::preload {

// As in the kernel.
constexpr size_t largest_transfer = 0x7ffff000;

class Cursor {
public:
    Cursor(const iovec* parts, size_t count) {
        valid_ = count <= UIO_MAXIOV && (parts != nullptr || count == 0);
        parts_ = {parts, valid_ ? count : 0};
        for (const iovec& part : parts_) {
            valid_ = valid_ && static_cast<ssize_t>(part.iov_len) >= 0 &&
                     (part.iov_base != nullptr || part.iov_len == 0);
            left_ += std::min(part.iov_len, largest_transfer - left_);
        }
        advance(0);
    }

    // False if the kernel would refuse the buffers, as far as can be seen without touching them.
    [[nodiscard]] bool is_valid() const { return valid_; }
    [[nodiscard]] size_t done() const { return done_; }
    [[nodiscard]] size_t left() const { return left_; }

    // The rest of the current buffer.
    [[nodiscard]] std::span<uint8_t> piece() const {
        return {static_cast<uint8_t*>(parts_.front().iov_base) + offset_,
                std::min(parts_.front().iov_len - offset_, left_)};
    }

    // As many of the next bytes as one message can name, up to `most`. It may point to `spare`.
    [[nodiscard]] msghdr message(iovec& spare, size_t most = SIZE_MAX) const {
        size_t whole = 0;
        for (size_t size = 0;
             offset_ == 0 && whole < parts_.size() && (size += parts_[whole].iov_len) <= most;) {
            ++whole;
        }
        spare = {piece().data(), std::min(piece().size(), most)};
        return {.msg_iov = whole > 0 ? const_cast<iovec*>(parts_.data()) : &spare,
                .msg_iovlen = std::max<size_t>(whole, 1)};
    }

    void advance(size_t bytes) {
        done_ += bytes;
        left_ -= bytes;
        for (offset_ += bytes; !parts_.empty() && offset_ >= parts_.front().iov_len;
             parts_ = parts_.subspan(1)) {
            offset_ -= parts_.front().iov_len;
        }
    }

private:
    std::span<const iovec> parts_;
    size_t offset_ = 0;
    size_t done_ = 0;
    size_t left_ = 0;
    bool valid_;
};

inline size_t size_of(const msghdr& message) {
    return Cursor{message.msg_iov, message.msg_iovlen}.left();
}

}  // namespace hawser::preload
