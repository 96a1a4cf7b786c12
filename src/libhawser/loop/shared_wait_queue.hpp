// A wait queue that any thread may use, each with a loop of its own.
#pragma once

#include <list>
#include <mutex>

#include "libhawser/loop/promise.hpp"

namespace hawser::detail {

template <class T>
class SharedWaitQueue : public std::enable_shared_from_this<SharedWaitQueue<T>> {
public:
    Operation<T> wait(Reactor& reactor, Step step, const Until& until) {
        return start_operation<T>(reactor, step, [&](Promise<T>& promise) -> Result<> {
            if (fork_guard_.inherited()) {
                return inherited_error(step);
            }
            auto waiter = std::make_unique<Waiter>(reactor, this->shared_from_this());
            std::unique_lock lock{mutex_};
            if (unclaimed_.empty() && !end_) {
                waiting_.push_back(*waiter);
                Promise<T>& kept = waiter->promise = std::move(promise);
                lock.unlock();
                kept.limit(until, [owned = std::move(waiter)](std::errc) {});
                return {};
            }
            Result<T> result = unclaimed_.empty() ? result_of(*end_) : std::move(unclaimed_.front());
            if (!unclaimed_.empty()) {
                unclaimed_.pop_front();
            }
            lock.unlock();
            promise.complete(std::move(result));
            return {};
        });
    }

    // Gives a result to the first waiter, or keeps it for wait(). May throw bad_alloc.
    void put(Result<T> result) {
        std::list<Result<T>> one;
        one.push_back(std::move(result));
        const std::lock_guard lock{mutex_};
        hand_out(one, unclaimed_.end());
    }

    [[nodiscard]] size_t unclaimed() const {
        const std::lock_guard lock{mutex_};
        return unclaimed_.size();
    }

    // Every wait ends with this, now and until reopen(). Only a queue without values can end with a success.
    void close(const Result<>& outcome) noexcept {
        if (fork_guard_.inherited()) {
            return;
        }
        std::list<Result<T>> dropped;
        const std::lock_guard lock{mutex_};
        dropped.swap(unclaimed_);
        end_ = end_.value_or(outcome);
        while (Waiter* waiter = waiting_.pop_front()) {
            waiter->end = end_;
            waiter->signal.raise();
        }
    }
    void reopen() noexcept {
        if (!fork_guard_.inherited()) {
            const std::lock_guard lock{mutex_};
            end_.reset();
        }
    }
    [[nodiscard]] bool is_closed() const noexcept {
        std::unique_lock lock{mutex_, std::defer_lock};
        if (!fork_guard_.inherited()) {
            lock.lock();
        }
        return end_.has_value();
    }

private:
    // Its operation owns it. Results move by splicing, so that one which comes too late can always be passed
    // on.
    struct Waiter : Linked {
        Waiter(Reactor& reactor, std::shared_ptr<SharedWaitQueue> its_queue)
            : queue(std::move(its_queue)), signal(reactor, [this] { deliver(); }) {}
        ~Waiter() {
            if (!queue->fork_guard_.inherited()) {
                const std::lock_guard lock{queue->mutex_};
                unlink();
                queue->hand_out(result, queue->unclaimed_.begin());
            }
        }

        // No other thread writes to a waiter that has left the queue.
        void deliver() {
            promise.complete(end ? result_of(*end) : std::move(result.front()));
            result.clear();
        }

        std::shared_ptr<SharedWaitQueue> queue;
        Promise<T> promise;
        std::list<Result<T>> result;  // at most one
        std::optional<Result<>> end;
        Signal signal;
    };

    static Result<T> result_of(const Result<>& outcome) {
        if constexpr (std::is_void_v<T>) {
            return outcome;
        } else {
            return outcome.error();
        }
    }

    // Needs the lock. A closed queue takes nothing.
    void hand_out(std::list<Result<T>>& one, typename std::list<Result<T>>::iterator place) {
        if (one.empty() || end_) {
            return;
        }
        if (Waiter* waiter = waiting_.pop_front()) {
            waiter->result.swap(one);
            waiter->signal.raise();
        } else {
            unclaimed_.splice(place, one);
        }
    }

    ForkGuard fork_guard_;  // in a child, the lock may belong to a thread that is not there
    mutable std::mutex mutex_;
    List<Waiter> waiting_;
    std::list<Result<T>> unclaimed_;
    std::optional<Result<>> end_;
};

}  // namespace hawser::detail
