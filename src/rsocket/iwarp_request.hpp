// An iWARP connection request, with a thread of its own for the two steps that block. Soft iWARP makes
// its TCP connection inside the connect call, which lasts for minutes if the host is silent. And no
// iWARP request can be withdrawn: destroying its id or QP waits for the peer's answer.
#pragma once

#include <memory>

#include "rsocket/connection.hpp"
#include "rsocket/service.hpp"

namespace hawser::rsocket {

class IwarpRequest {
public:
    // If the connect call fails, `owner` gets an on_timer. It and the id must outlive the result.
    static base::Result<std::unique_ptr<IwarpRequest>> send(cm::Id& id, const rdma_conn_param& parameters,
                                                            const Ticket& owner);

    // For a request that has had its answer, or has failed: the id is the caller's again.
    ~IwarpRequest();
    IwarpRequest(const IwarpRequest&) = delete;
    IwarpRequest& operator=(const IwarpRequest&) = delete;

    [[nodiscard]] int failure() const;  // the errno of the connect call, or 0

    // Leaves the two to the thread. Neither waits nor allocates.
    void abandon(cm::IdPtr id, std::unique_ptr<Connection> connection);

private:
    struct Shared;

    IwarpRequest();

    std::shared_ptr<Shared> shared_;
};

}  // namespace hawser::rsocket
