#include "common/verbs/iwarp_request.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>

#include "common/base/threads/leave_to_parent.hpp"
#include "common/base/threads/quiet_thread.hpp"

namespace hawser::verbs {

struct IwarpRequest::Shared {
    enum class State { open, answered, abandoned };

    void run();

    std::array<uint8_t, UINT8_MAX> private_data{};
    rdma_conn_param parameters{};
    std::mutex mutex;  // guards all below; on_failure runs under it
    std::condition_variable changed;
    Steps steps;
    State state = State::open;
    bool calling = false;
    int error = 0;
};

void IwarpRequest::Shared::run() {
    std::unique_lock lock{mutex};
    if (state == State::open) {
        calling = true;
        lock.unlock();
        const base::Status sent = steps.connect(parameters);
        lock.lock();
        calling = false;
        error = sent.error();
        if (!sent && state == State::open) {
            steps.on_failure();
        }
        changed.notify_all();
    }
    changed.wait(lock, [this] { return state != State::open; });
    if (state == State::abandoned) {
        const Steps last = std::move(steps);
        lock.unlock();
        last.clean_up();
    }
}

IwarpRequest::IwarpRequest() : process_(::getpid()), shared_(std::make_shared<Shared>()) {}

base::Result<std::unique_ptr<IwarpRequest>> IwarpRequest::send(const rdma_conn_param& parameters,
                                                               Steps steps) {
    std::unique_ptr<IwarpRequest> request{new IwarpRequest};
    Shared& shared = *request->shared_;
    shared.steps = std::move(steps);
    std::copy_n(static_cast<const uint8_t*>(parameters.private_data), parameters.private_data_len,
                shared.private_data.begin());
    shared.parameters = parameters;
    shared.parameters.private_data = shared.private_data.data();
    HAWSER_TRY(base::start_quiet_thread([held = request->shared_] { held->run(); }));
    return request;
}

IwarpRequest::~IwarpRequest() {
    if (inherited()) {
        base::leave_to_parent(shared_);
        return;
    }
    Steps unused;  // what they hold goes now, on this thread, and after the lock
    std::unique_lock lock{shared_->mutex};
    if (shared_->state == Shared::State::open) {
        // The answer can overtake the return of the call.
        shared_->changed.wait(lock, [this] { return !shared_->calling; });
        unused = std::move(shared_->steps);
        shared_->state = Shared::State::answered;
        shared_->changed.notify_all();
    }
}

// A child has no such thread, and the lock may have been held at the fork.
bool IwarpRequest::inherited() const {
    return process_ != ::getpid();
}

int IwarpRequest::failure() const {
    const std::lock_guard lock{shared_->mutex};
    return shared_->error;
}

void IwarpRequest::abandon() noexcept {
    if (!inherited()) {
        const std::lock_guard lock{shared_->mutex};
        shared_->state = Shared::State::abandoned;
        shared_->changed.notify_all();
    }
}

}  // namespace hawser::verbs
