// A stream rsocket, which behaves as a Linux TCP socket does. It holds the id and the lock, makes the calls
// that wait, and leaves the rest to a listener, a connector or a connection.
#pragma once

#include "librdmacm/rsocket/socket.hpp"
#include "librdmacm/rsocket/socket_counters.hpp"
#include "librdmacm/rsocket/stream/connection.hpp"
#include "librdmacm/rsocket/stream/connector.hpp"
#include "librdmacm/rsocket/stream/listener.hpp"

namespace hawser::rsocket {

class StreamSocket final : public Socket, private ConnectionOwner {
public:
    StreamSocket(int family, SocketNetwork network)
        : Socket(family, std::move(network)), local_(SocketAddress::wildcard(family)) {}

    // EOPNOTSUPP for a datagram socket.
    static base::Result<std::shared_ptr<StreamSocket>> find(int fd);

    // Once the process is exiting, nobody will flush again, so every send does it.
    static void flush_every_send() { every_send_flushes = true; }

    [[nodiscard]] SocketMutex* stream_mutex() const override { return &mutex_; }

    // stream_at_once.hpp. The lock is held, and neither waits. False, or 0, leaves the whole call to send()
    // or receive().
    bool send_at_once(std::span<const uint8_t> bytes, int flags);
    ssize_t receive_at_once(std::span<uint8_t> space, int flags);  // -1 for EAGAIN

    // stream_socket.cpp
    base::Result<SocketAddress> local_address() override;
    base::Result<SocketAddress> peer_address() override;
    void on_cm_event(ServiceEvent& event) override;
    void on_wake() override;
    void on_timer() override;

    // stream_options.cpp
    base::Status set_option(OptionName option, OptionValue value) override;
    base::Status get_option(OptionName option, OptionReply reply) override;

    // stream_setup.cpp
    base::Status bind(const sockaddr* address, socklen_t length) override;
    base::Status connect(const sockaddr* address, socklen_t length) override;
    base::Status listen(int backlog);
    base::Result<int> accept(int flags, SocketAddress& peer);

    // stream_io.cpp
    base::Result<size_t> send(IovecCursor& data, int flags, const sockaddr* to, socklen_t length) override;
    base::Result<Received> receive(IovecCursor& space, int flags, SocketAddress* from) override;
    base::Result<uint64_t> map(void* buffer, size_t length, bool for_peer, uint64_t offset);
    base::Status unmap(const void* buffer, size_t length);
    base::Result<size_t> write_mapped(IovecCursor& data, uint64_t offset, int flags);

    // stream_close.cpp
    base::Status shutdown(int how) override;
    void close() override;
    void start_flush() override;
    void finish_flush(base::Deadline deadline) override;
    void stop_lingering() override;

    // For the listener that has this socket in its backlog.
    [[nodiscard]] const PeerRequest& request() const { return request_; }
    base::Status answer();
    bool left_nothing();  // it broke before any byte had come, so it isn't worth an accept
    base::Deadline start_reset();
    void finish_reset(base::Deadline limit);

private:
    enum class State {
        fresh,  // also when bound, and after a connect has failed
        listening,
        connecting,
        requested,  // by a peer, and not yet answered
        accepting,
        connected,  // for good, whatever becomes of the connection
    };

    // stream_socket.cpp
    uint32_t progress() override;
    uint32_t settle();
    [[nodiscard]] uint32_t events() const override;
    [[nodiscard]] int wake_fd() const override { return live() ? path().completions().fd() : -1; }
    void arm() override;
    void take_wake_up() override;
    [[nodiscard]] bool urgent() const override { return connection_.muted() || (live() && lingering_); }
    void tick() override;
    void handle(ServiceEvent& event);
    base::Status advance_connect(const ServiceEvent& event);
    void handle_while_connected(const ServiceEvent& event);
    void establish();
    void fail_set_up(int error);
    void on_connection_over(int error) override;
    void drop_id();
    void discard();
    void start_counting();
    void count_send(size_t bytes);
    void count_queues();

    [[nodiscard]] bool setting_up() const { return state_ > State::listening && state_ < State::connected; }
    [[nodiscard]] bool live() const { return connection_.live(); }
    [[nodiscard]] DataPath& path() const { return *connection_.path(); }
    // More than this may never gather, since a peer that polls before it sends waits for ample room.
    [[nodiscard]] size_t sure_capacity() const { return options_.sizes.receive_buffer / 4; }
    [[nodiscard]] size_t low_water() const {
        return std::min<size_t>(options_.receive_low_water, sure_capacity());
    }
    [[nodiscard]] bool holds(int flags) const { return (flags & MSG_MORE) != 0 || options_.cork != 0; }
    base::Errno take_error(int otherwise);

    // stream_options.cpp
    base::Status set_vacate_port(OptionValue value);
    base::Status configure_id(OptionName option);
    [[nodiscard]] std::optional<int> live_option(OptionName option);
    base::Status get_route(OptionReply reply) const;
    base::Status get_tcp_info(OptionReply reply) const;
    [[nodiscard]] uint32_t segment_size() const;

    // stream_setup.cpp
    base::Status open_id();
    base::Status bind_id(const SocketAddress& address);
    base::Status refresh_binding();
    base::Status start_connect(const SocketAddress& peer);
    base::Status connect_from_another_port();
    base::Status finish_connect(Lock& lock, CallSignals& signals, int while_pending);
    base::Status start_listening();
    base::Status listen_again();
    bool follow_addresses() override;
    void on_request(ServiceEvent& event);
    base::Status take_request(const StreamSocket& parent, ServiceEvent& event);
    void report_to_parent();
    void stop_listening();

    // stream_io.cpp
    base::Status check_sendable(IovecCursor& data);
    void write(IovecCursor& data, int flags);
    bool write_whole(std::span<const uint8_t> bytes, int flags) noexcept;
    void finish_at_once() noexcept;
    [[nodiscard]] base::Errno end_of_input();

    // stream_close.cpp
    void await_delivery(Lock& lock, base::Deadline deadline);
    base::Deadline start_closing();
    void finish_closing(Lock& lock, base::Deadline ending_limit);

    static inline constinit std::atomic<bool> every_send_flushes = false;

    State state_ = State::fresh;
    int error_ = 0;  // SO_ERROR
    SocketAddress local_;
    SocketAddress peer_;
    std::optional<SocketAddress> bound_;  // as the program asked, for another try at connecting
    cm::IdPtr id_;
    base::Deadline give_up_at_ = base::Deadline::never();  // on setting up, or on lingering

    std::unique_ptr<SocketListener> listener_;
    std::unique_ptr<SocketConnector> connector_;
    bool connect_unreported_ = false;  // no rconnect has yet returned the outcome
    int ports_tried_ = 0;
    PeerRequest request_;  // set before a listener lists this socket
    std::weak_ptr<StreamSocket>
        parent_;  // the listening socket, until it has been told how the handshake went
    SocketConnection connection_{options_, ticket_, peer_, *this};
    counting::OwnedRow counts_;          // while it listens or is connected
    bool stalled_ = false;               // the last send left too little room at the peer
    std::shared_ptr<Socket> lingering_;  // itself, from close until the peer has heard of it
};

// A program that polls never meets a full window, so a stall begins where polls would have it wait.
[[gnu::always_inline]] inline void StreamSocket::count_send(size_t bytes) {
    if (path().peer_has_ample_room()) [[likely]] {
        stalled_ = false;
    } else if (!std::exchange(stalled_, true)) {
        counts_->add(counting::Count::credit_stalls, 1);
    }
    counts_->add(counting::Count::bytes_sent, bytes);
}

}  // namespace hawser::rsocket
