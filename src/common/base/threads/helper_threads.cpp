#include "common/base/threads/helper_threads.hpp"

#include <list>
#include <mutex>

#include "common/base/threads/quiet_thread.hpp"

namespace hawser::base {

struct HelperThreads::Queue {
    std::mutex mutex;
    std::list<std::function<void()>> work;  // guarded by mutex
    unsigned threads = 0;                   // guarded by mutex
};

HelperThreads::HelperThreads(unsigned most_threads)
    : queue_(std::make_shared<Queue>()), most_threads_(most_threads) {}

Status HelperThreads::submit(std::function<void()> work) {
    std::list<std::function<void()>> item;
    item.push_back(std::move(work));
    const std::lock_guard lock{queue_->mutex};
    if (queue_->threads < most_threads_) {
        if (const Status started = start_quiet_thread([queue = queue_] { serve(*queue); })) {
            ++queue_->threads;
        } else if (queue_->threads == 0) {
            return started;
        }
    }
    queue_->work.splice(queue_->work.end(), item);
    return {};
}

void HelperThreads::serve(Queue& shared) {
    for (;;) {
        std::function<void()> work;
        {
            const std::lock_guard lock{shared.mutex};
            if (shared.work.empty()) {
                --shared.threads;
                return;
            }
            work = std::move(shared.work.front());
            shared.work.pop_front();
        }
        work();
    }
}

}  // namespace hawser::base
