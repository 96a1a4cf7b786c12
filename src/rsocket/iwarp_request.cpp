#include "rsocket/iwarp_request.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>

#include "base/c_edge.hpp"
#include "base/log.hpp"
#include "base/quiet_thread.hpp"
#include "rsocket/sleep.hpp"

namespace hawser::rsocket {

struct IwarpRequest::Shared {
    // They are destroyed from the last to the first.
    struct Remains {
        Ticket keeps_channel;
        cm::IdPtr id;
        std::unique_ptr<Connection> connection;
    };

    void run(cm::Id& id, const rdma_conn_param& parameters);

    std::array<uint8_t, UINT8_MAX> private_data{};
    std::mutex mutex;  // guards all below; taken after the socket's lock, and before the service's
    std::condition_variable changed;
    const Ticket* owner = nullptr;  // null once it has let go
    bool calling = false;
    int error = 0;
    Remains remains;
};

void IwarpRequest::Shared::run(cm::Id& id, const rdma_conn_param& parameters) {
    const Inside inside;
    std::unique_lock lock{mutex};
    if (owner != nullptr) {
        calling = true;
        lock.unlock();
        const base::Status sent = base::guarded([&] { return id.connect(&parameters); });
        lock.lock();
        calling = false;
        error = sent ? 0 : sent.error();
        if (!sent && owner != nullptr) {
            owner->call_at(at_once);
        }
        changed.notify_all();
    }
    changed.wait(lock, [this] { return owner == nullptr; });
    const Remains unwanted = std::move(remains);
    lock.unlock();
}

IwarpRequest::IwarpRequest() : shared_(std::make_shared<Shared>()) {}

base::Result<std::unique_ptr<IwarpRequest>> IwarpRequest::send(cm::Id& id, const rdma_conn_param& parameters,
                                                               const Ticket& owner) {
    std::unique_ptr<IwarpRequest> request{new IwarpRequest};
    Shared& shared = *request->shared_;
    shared.remains.keeps_channel = HAWSER_TRY(Ticket::issue({}));
    shared.owner = &owner;
    rdma_conn_param kept = parameters;
    std::copy_n(static_cast<const uint8_t*>(parameters.private_data), parameters.private_data_len,
                shared.private_data.begin());
    kept.private_data = shared.private_data.data();
    const base::Status started =
        base::start_quiet_thread([held = request->shared_, &id, kept] { held->run(id, kept); });
    if (started.error() == EAGAIN) {  // which a socket's user takes for "not yet"
        HAWSER_LOG(error, "an iWARP connect needs a thread, and none can start; raise `ulimit -u`");
        return base::Errno{ENOBUFS};
    }
    HAWSER_TRY(started);
    return request;
}

IwarpRequest::~IwarpRequest() {
    std::unique_lock lock{shared_->mutex};
    if (shared_->owner == nullptr) {
        return;
    }
    shared_->changed.wait(lock, [this] { return !shared_->calling; });  // the answer can overtake the return
    shared_->remains.keeps_channel = {};
    shared_->owner = nullptr;
    shared_->changed.notify_all();
}

int IwarpRequest::failure() const {
    const std::lock_guard lock{shared_->mutex};
    return shared_->error;
}

void IwarpRequest::abandon(cm::IdPtr id, std::unique_ptr<Connection> connection) {
    const std::lock_guard lock{shared_->mutex};
    shared_->remains.id = std::move(id);
    shared_->remains.connection = std::move(connection);
    shared_->owner = nullptr;
    shared_->changed.notify_all();
}

}  // namespace hawser::rsocket
