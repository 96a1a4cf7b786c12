// The kernel can't withdraw an iWARP request: destroying its id or QP blocks until the peer answers
// or the driver gives up. So a helper thread does it.
#pragma once

#include <memory>

#include "cxx/cm_id.hpp"
#include "cxx/connect_call.hpp"
#include "cxx/helper_threads.hpp"
#include "cxx/queue_pair.hpp"

namespace hawser::cxx {

// Made before the request is sent, so that giving up needs no memory.
struct AbandonedRequest : Linked<> {
    ~AbandonedRequest();

    bool device_removed = false;
    std::shared_ptr<Domain> domain;
    ReleasedQp qp;
    CmId id;
    std::unique_ptr<ConnectCall> call;
};

class Teardown {
public:
    explicit Teardown(Reactor& reactor);
    ~Teardown();  // blocks if no thread can start even now
    Teardown(const Teardown&) = delete;
    Teardown& operator=(const Teardown&) = delete;

    // Keeps the request for as long as memory or threads are short.
    void take(std::unique_ptr<AbandonedRequest> request) noexcept;

private:
    void hand_over_waiting() noexcept;
    bool hand_over(AbandonedRequest* request) noexcept;

    ForkGuard fork_guard_;
    HelperThreads thread_{1};
    List<AbandonedRequest> waiting_;  // owns its members
    Timer retry_;
};

}  // namespace hawser::cxx
