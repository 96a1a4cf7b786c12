#include "cxx/teardown.hpp"

namespace hawser::cxx {
namespace {

constexpr std::chrono::milliseconds hand_over_interval{100};

}  // namespace

// Destroying the id of a removed device could close the context that the domain still uses.
AbandonedRequest::~AbandonedRequest() {
    if (device_removed) {
        qp.qp.reset();
        std::move(id).leave_with(*domain);
    }
}

Teardown::Teardown(Reactor& reactor) : retry_(reactor, [this] { hand_over_waiting(); }) {}

Teardown::~Teardown() {
    while (AbandonedRequest* request = waiting_.pop_front()) {
        if (fork_guard_.may_destroy(request) && !hand_over(request)) {
            delete request;
        }
    }
}

void Teardown::take(std::unique_ptr<AbandonedRequest> request) noexcept {
    waiting_.push_back(*request.release());
    hand_over_waiting();
}

void Teardown::hand_over_waiting() noexcept {
    while (AbandonedRequest* request = waiting_.pop_front()) {
        if (!hand_over(request)) {
            waiting_.push_back(*request);
            retry_.set_after(hand_over_interval);
            return;
        }
    }
}

bool Teardown::hand_over(AbandonedRequest* request) noexcept {
    try {
        return bool{thread_.submit([request] { delete request; })};
    } catch (const std::bad_alloc&) {
        return false;
    }
}

}  // namespace hawser::cxx
