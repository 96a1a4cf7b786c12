// Waiting for peers, and answering them.
#pragma once

#include <hawser/connection.hpp>

namespace hawser {

namespace detail {
class Endpoint;
class RequestQueue;
}  // namespace detail

// A peer that asks to connect. Destroying it unanswered rejects it.
class HAWSER_API Request {
public:
    Request(Request&& other) noexcept;
    Request& operator=(Request&& other) noexcept;
    ~Request();

    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] Bytes peer_data() const noexcept;

    // These three use the request up, unless they refuse their arguments.
    Operation<Connection> accept(const Until& until, const Options& options = {});
    Result<> reject(Bytes data = {}) noexcept;  // at most 148 bytes; 251 on iWARP

    // Makes the QP without answering, so that receives can be posted before Connection::accept.
    Result<Connection> prepare(const Options& options = {}) noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Request(std::unique_ptr<detail::Endpoint> endpoint) noexcept;

    std::shared_ptr<detail::Reactor> reactor_;
    std::unique_ptr<detail::Endpoint> state_;
};

// Destroying it rejects the requests not yet taken. Those taken, and their connections, live on.
class HAWSER_API Listener {
public:
    Listener() noexcept;
    Listener(Listener&& other) noexcept;
    Listener& operator=(Listener&& other) noexcept;
    ~Listener();

    [[nodiscard]] Address local_address() const noexcept;  // shows the port chosen for ":0"
    [[nodiscard]] rdma_cm_id* native_id() const noexcept;  // replaced when a bond fails over

    // Requests wait here, up to the backlog; any more are rejected at once.
    Operation<Request> next(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Listener(std::unique_ptr<detail::RequestQueue> queue) noexcept;

    std::unique_ptr<detail::RequestQueue> state_;
};

// Listens on every address of "host:port" that has an RDMA device. ":port" means all, IPv4 and IPv6.
HAWSER_API Operation<Listener> listen(Loop& loop, std::string_view address, const Until& until,
                                      const Options& options = {});

}  // namespace hawser
