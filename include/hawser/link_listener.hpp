// A listener whose requests the program sees before any is accepted, and which any number of loops can serve.
#pragma once

#include <hawser/link.hpp>

namespace hawser {

namespace detail {
struct LinkRequestState;
class RequestDispatcher;
}  // namespace detail

// A peer that wants a link. It belongs to no loop, so it may move between threads. Give it to Stream::accept
// or Messages::accept. Destroying it refuses it.
class HAWSER_API LinkRequest {
public:
    LinkRequest() noexcept;
    LinkRequest(LinkRequest&& other) noexcept;
    LinkRequest& operator=(LinkRequest&& other) noexcept;
    ~LinkRequest();

    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] LinkTag peer_tag() const noexcept;
    [[nodiscard]] bool wants_stream() const noexcept;  // or else messages
    [[nodiscard]] Carrier carrier() const noexcept;
    [[nodiscard]] std::string_view device() const noexcept;  // such as "mlx5_0"; empty on TCP

    void refuse() noexcept;  // the peer gets connection_refused

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit LinkRequest(std::unique_ptr<detail::LinkRequestState> state) noexcept;

    std::unique_ptr<detail::LinkRequestState> state_;
};

// It hears requests while the loop that it was made on is driven, and holds them up to the backlog.
class HAWSER_API LinkListener {
public:
    LinkListener() noexcept;
    LinkListener(LinkListener&& other) noexcept;
    LinkListener& operator=(LinkListener&& other) noexcept;
    ~LinkListener();

    // The options are also those of the links, unless an accept gives others.
    static Operation<LinkListener> listen(Loop& loop, std::string_view address,
                                          const Until& until = default_connect_time,
                                          const LinkOptions& options = {});

    [[nodiscard]] Address local_address() const noexcept;

    // Any thread may call this, with a loop of its own. A request goes to the call that has waited longest.
    Operation<LinkRequest> next(Loop& loop, const Until& until) const;

    // Stops listening. Every next() fails with operation_canceled, now and later.
    void close() noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit LinkListener(std::unique_ptr<detail::RequestDispatcher> state) noexcept;

    std::unique_ptr<detail::RequestDispatcher> state_;
};

}  // namespace hawser
