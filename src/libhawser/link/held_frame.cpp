#include "libhawser/link/held_frame.hpp"

#include <pthread.h>

#include <chrono>
#include <new>
#include <thread>

#include "common/base/leave_to_parent.hpp"
#include "common/base/quiet_thread.hpp"

namespace hawser::detail {

// The service thread. It runs only while frames are being held, and a little longer.
class FrameFlusher {
public:
    // Never freed, as its thread may outlast main(). A forked child makes one of its own.
    static FrameFlusher* of_process() {
        static const int forks_watched =
            pthread_atfork(nullptr, nullptr, [] { base::leave_to_parent(current); });
        FrameFlusher* known = current;
        if (known != nullptr || forks_watched != 0) {
            return known;
        }
        auto* made = new (std::nothrow) FrameFlusher;
        if (!current.compare_exchange_strong(known, made)) {
            delete made;
        }
        return current;
    }

    static bool is_ours(const FrameFlusher* flusher) { return flusher != nullptr && flusher == current; }

    bool add(HeldFrame& frame) {
        const std::lock_guard lock{mutex_};
        running_ = running_ || base::start_quiet_thread([this] { run(); });
        if (running_ && !frame.listed_.exchange(true)) {
            frame.next_ = std::exchange(first_, &frame);
        }
        return running_;
    }

    void remove(HeldFrame& frame) {
        const std::lock_guard lock{mutex_};
        for (HeldFrame** link = &first_; *link != nullptr; link = &(*link)->next_) {
            if (*link == &frame) {
                *link = frame.next_;
                break;
            }
        }
        frame.listed_ = false;
    }

private:
    static constexpr std::chrono::milliseconds period{1};
    static constexpr int idle_rounds = 20;

    void run() {
        pthread_setname_np(pthread_self(), "hawser-flush");
        int idle = 0;
        do {
            std::this_thread::sleep_for(period);
        } while (post_all(idle));
    }

    // A frame that can't be posted stays as it is, and its link meets the error itself.
    bool post_all(int& idle) {
        const std::lock_guard lock{mutex_};
        idle = first_ != nullptr ? 0 : idle + 1;
        for (HeldFrame** link = &first_; *link != nullptr;) {
            HeldFrame& frame = **link;
            if (frame.fresh_.exchange(false)) {
                link = &frame.next_;
            } else {
                *link = frame.next_;
                frame.listed_ = false;
                frame.post();
            }
        }
        running_ = idle < idle_rounds;
        return running_;
    }

    static inline std::atomic<FrameFlusher*> current = nullptr;

    std::mutex mutex_;
    HeldFrame* first_ = nullptr;  // guarded by mutex_
    bool running_ = false;        // guarded by mutex_
};

void HeldFrame::hold(ibv_qp* qp, const ibv_send_wr& request, size_t capacity) {
    {
        const std::lock_guard lock{mutex_};
        qp_ = qp;
        piece_ = *request.sg_list;
        request_ = request;
        request_.sg_list = &piece_;
        request_.next = nullptr;
        capacity_ = capacity;
        waiting_ = true;
    }
    fresh_ = true;
    if (listed_) {
        return;
    }
    flusher_ = FrameFlusher::of_process();
    if (flusher_ == nullptr || !flusher_->add(*this)) {
        post();
    }
}

bool HeldFrame::waiting() {
    const std::lock_guard lock{mutex_};
    return waiting_;
}

int HeldFrame::post() {
    const std::lock_guard lock{mutex_};
    if (!waiting_) {
        return 0;
    }
    ibv_send_wr* refused = nullptr;
    const int error = ibv_post_send(qp_, &request_, &refused);
    waiting_ = error != 0;
    return error;
}

void HeldFrame::discard() {
    if (FrameFlusher::is_ours(flusher_)) {
        flusher_->remove(*this);
    }
    flusher_ = nullptr;
    waiting_ = false;
}

}  // namespace hawser::detail
