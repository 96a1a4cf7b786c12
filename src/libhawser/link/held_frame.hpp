// A frame that has its credit and could be posted, but is kept open to take more small sends.
//
// The link posts it when it is full or the loop next turns. If the program does neither, a service
// thread posts it within about 2 ms, so merging never strands bytes. That thread touches
// nothing of a link but this object.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>

#include "libhawser/link/fields.hpp"

namespace hawser::detail {

class FrameFlusher;

class HeldFrame {
public:
    HeldFrame() = default;
    ~HeldFrame() { discard(); }
    HeldFrame(const HeldFrame&) = delete;
    HeldFrame& operator=(const HeldFrame&) = delete;

    // `request` has one piece, which holds the frame so far, with room for `capacity` bytes.
    void hold(ibv_qp* qp, const ibv_send_wr& request, size_t capacity);

    // Calls fill(where) for `size` more bytes, unless they don't fit or the frame has gone.
    template <class Fill>
    bool append(size_t size, Fill&& fill) {
        const std::lock_guard lock{mutex_};
        if (!waiting_ || size > capacity_ - piece_.length) {
            return false;
        }
        fill(reinterpret_cast<std::byte*>(piece_.addr) + piece_.length);
        piece_.length += static_cast<uint32_t>(size);
        return true;
    }

    [[nodiscard]] bool waiting();
    int post();      // 0 or an errno; does nothing if the frame has gone
    void discard();  // after this the QP may be destroyed

private:
    friend class FrameFlusher;

    std::mutex mutex_;
    bool waiting_ = false;  // this and the next four are guarded by mutex_
    ibv_qp* qp_ = nullptr;
    ibv_send_wr request_{};
    ibv_sge piece_{};
    size_t capacity_ = 0;

    FrameFlusher* flusher_ = nullptr;
    std::atomic<bool> fresh_ = false;   // held since the flusher last looked
    std::atomic<bool> listed_ = false;  // this and next_ are changed under the flusher's lock
    HeldFrame* next_ = nullptr;
};

}  // namespace hawser::detail
