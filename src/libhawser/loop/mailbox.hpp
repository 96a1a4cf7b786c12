// Results that wait for operations, and operations that wait for results.
#pragma once

#include <deque>
#include <optional>

#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

template <class T>
class Mailbox {
public:
    explicit Mailbox(Reactor& reactor) : reactor_(reactor) {}

    [[nodiscard]] size_t size() const { return items_.size(); }

    // May throw bad_alloc.
    void put(Result<T> item) {
        if (takers_.empty()) {
            items_.push_back(std::move(item));
        } else {
            takers_.finish(*takers_.front(), std::move(item));
        }
    }

    void drop_oldest() { items_.pop_front(); }

    // What operations get once the items have run out. The first such error stays.
    void close(const Error& why) {
        end_ = end_.value_or(why);
        while (!takers_.empty()) {
            takers_.finish(*takers_.front(), *end_);
        }
    }

    Operation<T> take(const Until& until) {
        return start_operation<T>(reactor_, Step::receive, [&](Promise<T>& promise) -> Result<> {
            if (!items_.empty()) {
                promise.complete(std::move(items_.front()));
                items_.pop_front();
            } else if (end_) {
                return *end_;
            } else {
                Taker& taker = takers_.spare(*this);
                takers_.push(taker, std::move(promise));
                taker.limit(until);
            }
            return {};
        });
    }

private:
    struct Taker final : Waiter<T> {
        explicit Taker(Mailbox& its_owner) : Waiter<T>(its_owner.reactor_), owner(its_owner) {}
        void on_interrupt(std::errc why) override {
            owner.takers_.finish(*this, interruption_error(why, {Step::receive}));
        }

        Mailbox& owner;
    };

    Reactor& reactor_;
    std::deque<Result<T>> items_;
    WaitQueue<Taker> takers_;
    std::optional<Error> end_;
};

}  // namespace hawser::detail
