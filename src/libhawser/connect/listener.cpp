#include <hawser/listener.hpp>

#include "libhawser/connect/acceptor.hpp"
#include "libhawser/loop/waiters.hpp"

namespace hawser {

// The inside of a Listener: requests that wait for the program, or operations that wait for a request.
class detail::RequestQueue final : private AcceptorObserver {
public:
    RequestQueue(std::shared_ptr<Reactor> reactor, size_t backlog)
        : reactor_(std::move(reactor)), backlog_(backlog) {}

    static Operation<Listener> listen(const std::shared_ptr<Reactor>& reactor, std::string_view address,
                                      const ConnectSettings& settings, const Until& until) {
        auto made = or_out_of_memory(Step::listen, [&]() -> Result<std::unique_ptr<RequestQueue>> {
            auto queue = std::make_unique<RequestQueue>(reactor, settings.backlog);
            queue->acceptor_ = HAWSER_CHECK(Acceptor::listen(reactor, address, settings, *queue));
            return queue;
        });
        if (!made) {
            return ready<Listener>(*reactor, made.error());
        }
        RequestQueue& queue = **made;
        Operation<Listener> operation = queue.listening_.start(*reactor, Step::listen);
        if (queue.listening_.pending()) {
            queue.self_ = *std::move(made);
            queue.listening_.limit(until, [&queue](std::errc why) {
                queue.on_listen_failed(queue.acceptor_->interruption(why));
            });
        }
        return operation;
    }

    Operation<Request> next(const Until& until) {
        if (failure_) {
            return ready<Request>(*reactor_, *failure_);
        }
        if (!requests_.empty()) {
            return ready<Request>(*reactor_, detail::Access::make<Request>(requests_.pop()));
        }
        return waiters_.add(*reactor_, Step::accept, until, [this](std::errc why) {
            const Site site{Step::accept, acceptor_->local_address()};
            return why == std::errc::timed_out ? make_error(why, site, "no connection request came in time")
                                               : interruption_error(why, site);
        });
    }

    [[nodiscard]] const Acceptor& acceptor() const { return *acceptor_; }

private:
    void on_listening() override { listening_.complete(detail::Access::make<Listener>(std::move(self_))); }

    void on_request(std::unique_ptr<Endpoint> request) override {
        if (waiters_.any()) {
            waiters_.pop().promise.complete(detail::Access::make<Request>(std::move(request)));
        } else if (requests_.size() < backlog_) {
            // Without memory to queue it, it is rejected as well.
            static_cast<void>(or_out_of_memory(
                Step::accept, [&] { return requests_.push(std::move(request)), Result<>{}; }));
        } else {
            static_cast<void>(request->reject("the listener's backlog is full"));
        }
    }

    void on_listen_failed(const Error& why) override {
        const auto last = std::move(self_);
        failure_ = why;
        requests_ = {};
        listening_.complete(why);
        waiters_.fail_all(why);
    }

    std::shared_ptr<Reactor> reactor_;
    size_t backlog_;
    std::unique_ptr<RequestQueue> self_;  // until a Listener takes over
    Promise<Listener> listening_;
    Waiters<Request> waiters_;
    RingBuffer<std::unique_ptr<Endpoint>> requests_;
    std::optional<Error> failure_;
    std::unique_ptr<Acceptor> acceptor_;
};

Operation<Listener> listen(Loop& loop, std::string_view address, const Until& until, const Options& options) {
    return detail::RequestQueue::listen(detail::Access::reactor(loop), address,
                                        detail::Access::settings(options), until);
}

Listener::Listener() noexcept = default;
Listener::Listener(std::unique_ptr<detail::RequestQueue> queue) noexcept : queue_(std::move(queue)) {}
Listener::Listener(Listener&& other) noexcept = default;
Listener& Listener::operator=(Listener&& other) noexcept = default;
Listener::~Listener() = default;

Address Listener::local_address() const noexcept {
    return queue_ ? queue_->acceptor().local_address() : Address{};
}

rdma_cm_id* Listener::native_id() const noexcept {
    return queue_ ? queue_->acceptor().id() : nullptr;
}

Operation<Request> Listener::next(const Until& until) {
    return queue_ ? queue_->next(until) : detail::on_empty_handle<Request>();
}

}  // namespace hawser
