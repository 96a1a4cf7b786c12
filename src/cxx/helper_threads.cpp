#include "cxx/helper_threads.hpp"

#include <list>
#include <mutex>

#include "base/quiet_thread.hpp"

namespace hawser::cxx {

struct HelperThreads::Queue {
    std::mutex mutex;
    std::list<Callback<void()>> work;  // guarded by mutex
    unsigned threads = 0;              // guarded by mutex
};

HelperThreads::HelperThreads(unsigned most_threads)
    : queue_(std::make_shared<Queue>()), most_threads_(most_threads) {}

base::Status HelperThreads::submit(Callback<void()> work) {
    std::list<Callback<void()>> item;
    item.push_back(std::move(work));
    const std::lock_guard lock{queue_->mutex};
    if (queue_->threads < most_threads_) {
        if (const base::Status started = base::start_quiet_thread([queue = queue_] { serve(*queue); })) {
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
        Callback<void()> work;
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

}  // namespace hawser::cxx
