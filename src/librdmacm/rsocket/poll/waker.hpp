// Wakes one sleeping thread when another finds what it waits for.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "common/base/deadline.hpp"
#include "librdmacm/rsocket/poll/watcher.hpp"
#include "librdmacm/rsocket/private_fd.hpp"

namespace hawser::rsocket {

class Waker final : public Watcher {
public:
    struct GiveBack {
        void operator()(Waker* waker) const;
    };
    // From a pool. No socket may still have it as a watcher when it goes back.
    using Loan = std::unique_ptr<Waker, GiveBack>;
    static Loan borrow();

    // The pool starts with a few, and goes back to that, so that descriptor counts stay flat.
    static constexpr size_t usual_pool = 2;
    static void fill_pool();
    static void trim_pool(size_t count = usual_pool);
    static void forget_pool_after_fork();

    // -1 if the process is out of descriptors; limit() then makes the sleeps short.
    [[nodiscard]] int fd() const { return bell_ ? bell_->get() : -1; }
    [[nodiscard]] base::Deadline limit(base::Deadline deadline) const;

    // Sleeps as a socket does: a signal ends it unless its handler has SA_RESTART.
    base::Status sleep();

    void changed(Readiness now, uint32_t edges) override;

private:
    Waker();

    std::optional<PrivateFd> bell_;
    std::atomic<bool> rung_ = false;
    bool heard_ = false;          // sleep() has taken the count
    bool bell_in_doubt_ = false;  // a cancelled sleep() may have
    Waker* next_idle_ = nullptr;
};

}  // namespace hawser::rsocket
