#include "cxx/connect_call.hpp"

#include <hawser/bytes.hpp>

#include "cxx/helper_threads.hpp"

namespace hawser::cxx {
namespace {

// Many, since calls to a dead host must not hold up those to a live one.
struct ConnectThreads : HelperThreads {
    explicit ConnectThreads(Reactor& /*unused*/) : HelperThreads(256) {}
};

}  // namespace

struct ConnectCall::Shared {
    void call(rdma_cm_id* id, rdma_conn_param parameters) {
        const std::lock_guard in_call{call_mutex};
        if (const std::lock_guard lock{mutex}; failed == nullptr) {
            return;
        }
        parameters.private_data = private_data.data();
        if (rdma_connect(id, &parameters) == 0) {
            return;
        }
        error = errno;
        if (const std::lock_guard lock{mutex}; failed != nullptr) {
            failed->raise();
        }
    }

    ForkGuard fork_guard;
    std::vector<std::byte> private_data;
    int error = 0;          // written before the signal is raised
    std::mutex call_mutex;  // held while the id is in use
    std::mutex mutex;
    Signal* failed = nullptr;  // guarded by mutex; null once abandoned
};

ConnectCall::ConnectCall(Reactor& reactor, Callback<void(int)> on_failure)
    : reactor_(reactor), on_failure_(std::move(on_failure)), shared_(std::make_shared<Shared>()) {
    shared_->failed = &failed_.emplace(reactor, [this] {
        Callback<void(int)> report = std::move(on_failure_);
        report(shared_->error);
    });
}

base::Status ConnectCall::start(rdma_cm_id* id, const rdma_conn_param& parameters) {
    const Bytes data{parameters.private_data, parameters.private_data_len};
    shared_->private_data.assign(data.begin(), data.end());
    return reactor_.service<ConnectThreads>().submit(
        [shared = shared_, id, parameters] { shared->call(id, parameters); });
}

void ConnectCall::abandon() noexcept {
    if (!shared_->fork_guard.inherited()) {
        const std::lock_guard lock{shared_->mutex};
        shared_->failed = nullptr;
    }
    failed_.reset();
}

ConnectCall::~ConnectCall() {
    abandon();
    if (!shared_->fork_guard.inherited()) {
        const std::lock_guard call_has_ended{shared_->call_mutex};
    }
}

}  // namespace hawser::cxx
