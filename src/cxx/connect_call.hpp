// rdma_connect on a helper thread. Soft iWARP makes its TCP connection inside that call, which lasts
// for minutes if the host is silent.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

#include "cxx/reactor.hpp"

namespace hawser::cxx {

class ConnectCall {
public:
    // `on_failure(errno)` comes from the loop, and may destroy this. Both may throw bad_alloc.
    ConnectCall(Reactor& reactor, Callback<void(int)> on_failure);
    base::Status start(rdma_cm_id* id, const rdma_conn_param& parameters);

    // Waits for a call in progress, so it must go before the id and its QP.
    ~ConnectCall();

    // No callback comes afterwards, and any thread may destroy this.
    void abandon() noexcept;

private:
    struct Shared;

    Reactor& reactor_;
    Callback<void(int)> on_failure_;
    std::shared_ptr<Shared> shared_;
    std::optional<Signal> failed_;
};

}  // namespace hawser::cxx
