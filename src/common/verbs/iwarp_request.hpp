// An iWARP connection request, with a thread of its own for the two steps that block. Soft iWARP makes
// its TCP connection inside the connect call, which lasts for minutes if the host is silent. And no
// iWARP request can be withdrawn: destroying its id or QP waits for the peer's answer.
#pragma once

#include <rdma/rdma_cma.h>
#include <sys/types.h>

#include <functional>
#include <memory>

#include "common/base/result.hpp"

namespace hawser::verbs {

class IwarpRequest {
public:
    // On soft iWARP, rdma_cm may choose a local port that TCP is using, and the connect call then fails with
    // EADDRINUSE. A caller that left the choice to it tries this many ids.
    static constexpr int port_choices = 8;

    // All three run on the request's thread, and must not throw.
    struct Steps {
        std::function<base::Status(rdma_conn_param&)> connect;
        std::function<void()> on_failure;  // of connect; never after abandon() or the destructor
        std::function<void()> clean_up;    // destroys the id and its QP; only after abandon()
    };

    // Copies the private data. May throw bad_alloc.
    static base::Result<std::unique_ptr<IwarpRequest>> send(const rdma_conn_param& parameters, Steps steps);

    // For a request that has had its answer, or has failed: the id is the caller's again. In a forked
    // child it does nothing.
    ~IwarpRequest();
    IwarpRequest(const IwarpRequest&) = delete;
    IwarpRequest& operator=(const IwarpRequest&) = delete;

    [[nodiscard]] int failure() const;  // the errno of the connect call, or 0

    // Leaves the id to clean_up. It does not wait, allocate or start a thread.
    void abandon() noexcept;

private:
    struct Shared;

    IwarpRequest();
    [[nodiscard]] bool inherited() const;

    pid_t process_;
    std::shared_ptr<Shared> shared_;
};

}  // namespace hawser::verbs
