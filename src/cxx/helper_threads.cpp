#include "cxx/helper_threads.hpp"

#include <pthread.h>

#include <csignal>
#include <list>
#include <mutex>

namespace hawser::cxx {

struct HelperThreads::Queue {
    std::mutex mutex;
    std::list<Callback<void()>> work;  // guarded by mutex
    unsigned threads = 0;              // guarded by mutex
};

namespace {

int start_quiet_thread(void* (*body)(void*), void* argument) {
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int error = ::pthread_create(&thread, nullptr, body, argument);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error == 0) {
        ::pthread_detach(thread);
    }
    return error;
}

}  // namespace

HelperThreads::HelperThreads(unsigned most_threads)
    : queue_(std::make_shared<Queue>()), most_threads_(most_threads) {}

base::Status HelperThreads::submit(Callback<void()> work) {
    std::list<Callback<void()>> item;
    item.push_back(std::move(work));
    const std::lock_guard lock{queue_->mutex};
    if (queue_->threads < most_threads_) {
        auto* share = new std::shared_ptr<Queue>{queue_};
        if (const int error = start_quiet_thread(serve, share); error == 0) {
            ++queue_->threads;
        } else {
            delete share;
            if (queue_->threads == 0) {
                return base::Errno{error};
            }
        }
    }
    queue_->work.splice(queue_->work.end(), item);
    return {};
}

void* HelperThreads::serve(void* queue) {
    const std::unique_ptr<std::shared_ptr<Queue>> share{static_cast<std::shared_ptr<Queue>*>(queue)};
    Queue& shared = **share;
    for (;;) {
        Callback<void()> work;
        {
            const std::lock_guard lock{shared.mutex};
            if (shared.work.empty()) {
                --shared.threads;
                return nullptr;
            }
            work = std::move(shared.work.front());
            shared.work.pop_front();
        }
        work();
    }
}

}  // namespace hawser::cxx
