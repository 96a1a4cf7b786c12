// Operations that have to wait. They are kept for reuse, so that steady traffic allocates nothing.
#pragma once

#include <vector>

#include "libhawser/errors/errors.hpp"
#include "libhawser/link/fields.hpp"
#include "libhawser/loop/promise.hpp"

namespace hawser::detail {

// A device can't be made to give memory back except by breaking the link, so at a deadline it gets
// this much longer to finish what it has begun.
constexpr std::chrono::milliseconds device_grace{500};

template <class T>
class Waiter : public Linked<> {
public:
    explicit Waiter(Reactor& reactor)
        : deadline_(reactor, [this] {
              overdue_ = true;
              on_overdue();
          }) {}
    virtual ~Waiter() = default;

    // `may_lend` is whether a device may get hold of the operation's memory.
    void limit(const Until& until, bool may_lend = false) {
        const auto hook = [this](std::errc why) { on_interrupt(why); };
        if (may_lend && until.deadline() < Clock::time_point::max() - device_grace) {
            deadline_.set(until.deadline());
            promise.limit({until.deadline() + device_grace, until.stop_token()}, hook);
        } else {
            promise.limit(until, hook);
        }
    }

    [[nodiscard]] bool overdue() const { return overdue_; }

    void clear() {
        deadline_.cancel();
        overdue_ = false;
        promise = {};
    }

    Promise<T> promise;

private:
    virtual void on_interrupt(std::errc why) = 0;                      // end it now, whatever that takes
    virtual void on_overdue() { on_interrupt(std::errc::timed_out); }  // end it when the device lets go

    Timer deadline_;
    bool overdue_ = false;
};

// Owns waiters of one type, in order.
template <class W>
class WaitQueue {
public:
    WaitQueue() = default;
    ~WaitQueue() {
        idle_.append(waiting_);
        while (W* waiter = idle_.pop_front()) {
            delete waiter;
        }
    }
    WaitQueue(const WaitQueue&) = delete;
    WaitQueue& operator=(const WaitQueue&) = delete;

    [[nodiscard]] bool empty() const { return waiting_.empty(); }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] W* front() const { return waiting_.front(); }

    // The waiter that the next push() will add. May throw bad_alloc.
    template <class Owner>
    W& spare(Owner& owner) {
        if (idle_.empty()) {
            idle_.push_back(*new W{owner});
        }
        return *idle_.front();
    }

    template <class T>
    void push(W& spare_one, Promise<T> promise) {
        spare_one.promise = std::move(promise);
        waiting_.push_back(spare_one);
        ++size_;
    }

    template <class Outcome>
    void finish(W& waiter, Outcome&& outcome) {
        waiter.promise.complete(std::forward<Outcome>(outcome));
        waiter.clear();
        idle_.push_back(waiter);
        --size_;
    }

    // `visit` may finish the waiter that it is given.
    template <class Visit>
    void for_each(Visit&& visit) {
        for (size_t left = size_; left > 0; --left) {
            W& waiter = *waiting_.front();
            waiting_.push_back(waiter);
            visit(waiter);
        }
    }

private:
    List<W> waiting_;
    List<W> idle_;
    size_t size_ = 0;
};

// Runs begin(promise), which completes or keeps the promise, or else returns an error or throws bad_alloc.
template <class T, class Begin>
Operation<T> start_operation(Reactor& reactor, Step step, Begin&& begin) {
    Promise<T> promise;
    Operation<T> operation = promise.start(reactor, step);
    if (promise.pending()) {
        const Result<> begun = or_out_of_memory(step, [&]() -> Result<> { return begin(promise); });
        if (!begun) {
            promise.complete(begun.error());
        }
    }
    return operation;
}

// What is left of a scatter or gather list.
template <class Span>
class Pieces {
public:
    template <class List>
    void assign(const List& list) {
        spans_.assign(list.begin(), list.end());
        index_ = done_ = left_ = 0;
        for (const Span& span : spans_) {
            left_ += span.size();
        }
        consume(0);
    }

    [[nodiscard]] size_t done() const { return done_; }
    [[nodiscard]] size_t left() const { return left_; }
    [[nodiscard]] Span front() const { return spans_[index_]; }  // never empty while some is left

    // At most the front piece.
    void consume(size_t size) {
        done_ += size;
        left_ -= size;
        for (; index_ < spans_.size(); ++index_, size = 0) {
            spans_[index_] = spans_[index_].subspan(size);
            if (!spans_[index_].empty()) {
                break;
            }
        }
    }

private:
    std::vector<Span> spans_;
    size_t index_ = 0;
    size_t done_ = 0;
    size_t left_ = 0;
};

}  // namespace hawser::detail
