#include "libhawser/loop/background.hpp"

namespace hawser::detail {

// Its job runs twice: to start the coroutine, and to clear up once it has finished.
class Background::Spawned : public Linked {
public:
    Spawned(Reactor& reactor, std::coroutine_handle<> coroutine, TaskPromiseBase& promise)
        : coroutine_(coroutine), promise_(promise), job_(reactor, [this] { step(); }, Job::Kind::user) {
        promise.waiter = &job_;
        promise.on_finish = [](void* job) { static_cast<Job*>(job)->schedule(); };
        job_.schedule();
    }
    ~Spawned() { coroutine_.destroy(); }

private:
    void step() {
        if (!coroutine_.done()) {
            coroutine_.resume();
            return;
        }
        const std::unique_ptr<Spawned> finished{this};
        promise_.rethrow();
    }

    std::coroutine_handle<> coroutine_;
    TaskPromiseBase& promise_;
    Job job_;
};

Background::Background(Reactor& reactor)
    : reactor_(reactor),
      posted_job_(
          reactor, [this] { run_posted(); }, Job::Kind::user),
      posted_signal_(reactor, [this] { posted_job_.schedule(); }) {}

void Background::spawn(std::coroutine_handle<> coroutine, TaskPromiseBase& promise) {
    tasks_.push_back(*new Spawned{reactor_, coroutine, promise});
}

// In a forked child the lock may belong to a thread that is not there, and nothing posted would run.
bool Background::has_work() {
    if (reactor_.inherited()) {
        return !tasks_.empty();
    }
    const std::lock_guard lock{mutex_};
    return !tasks_.empty() || !posted_.empty();
}

void Background::drop_all() noexcept {
    while (Spawned* task = tasks_.pop_front()) {
        delete task;
    }
    if (!reactor_.inherited()) {
        std::list<Callback<void()>> dropped;
        const std::lock_guard lock{mutex_};
        dropped.swap(posted_);
    }
}

void Background::post(Callback<void()> callback) {
    if (reactor_.inherited()) {
        return;
    }
    {
        const std::lock_guard lock{mutex_};
        posted_.push_back(std::move(callback));
    }
    posted_signal_.raise();
}

// One at a time, so that an exception or a flood of posts holds nothing else up.
void Background::run_posted() {
    std::list<Callback<void()>> first;
    {
        const std::lock_guard lock{mutex_};
        if (posted_.empty()) {
            return;
        }
        first.splice(first.end(), posted_, posted_.begin());
        if (!posted_.empty()) {
            posted_job_.schedule();
        }
    }
    first.front()();
}

void Background::request_stop() noexcept {
    stop_requested_ = true;
    reactor_.wake();
}

}  // namespace hawser::detail
