// A stream rsocket, from its creation to its end. stream_*.cpp define it by topic. It behaves as a
// Linux TCP socket does.
#pragma once

#include <list>
#include <memory>

#include "common/verbs/iwarp_request.hpp"
#include "common/verbs/traits.hpp"
#include "librdmacm/rsocket/socket.hpp"
#include "librdmacm/rsocket/stream/data_path.hpp"

namespace hawser::rsocket {

class StreamSocket final : public Socket {
public:
    StreamSocket(int family, SocketNetwork network)
        : Socket(family, std::move(network)), local_(SocketAddress::wildcard(family)) {}

    // EOPNOTSUPP for a datagram socket.
    static base::Result<std::shared_ptr<StreamSocket>> find(int fd);

    // Once the process is exiting, nobody will flush again, so every send does it.
    static void flush_every_send();

    // stream.cpp
    base::Result<SocketAddress> local_address() override;
    base::Result<SocketAddress> peer_address() override;
    void on_cm_event(ServiceEvent& event) override;
    void on_wake() override;
    void on_timer() override;

    // stream_options.cpp
    base::Status set_option(OptionName option, OptionValue value) override;
    base::Status get_option(OptionName option, OptionReply reply) override;

    // stream_connect.cpp
    base::Status bind(const sockaddr* address, socklen_t length) override;
    base::Status connect(const sockaddr* address, socklen_t length) override;

    // stream_listen.cpp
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

private:
    enum class State {
        fresh,  // also when bound, and after a connect has failed
        listening,
        resolving_address,
        resolving_route,
        connecting,
        requested,  // by a peer, and not yet answered
        accepting,
        connected,  // for good, whatever becomes of the connection
    };

    // A listener's connections, by stage. Its lock is taken before theirs. They move on by splicing,
    // which can't fail.
    struct Backlog {
        size_t limit = 0;
        std::list<std::shared_ptr<StreamSocket>> unanswered;
        std::list<std::shared_ptr<StreamSocket>> answered;
        std::list<std::shared_ptr<StreamSocket>> established;
    };

    // stream.cpp
    uint32_t progress() override;
    [[nodiscard]] uint32_t events() const override;
    [[nodiscard]] uint32_t connected_events() const;
    [[nodiscard]] int wake_fd() const override;
    void arm() override;
    void take_wake_up() override;
    [[nodiscard]] bool urgent() const override;
    void tick() override;
    void handle(ServiceEvent& event);
    void handle_while_connected(const ServiceEvent& event);
    void establish();
    void judge_link();
    void lose_peer();
    void break_off(int error, const char* why);
    void drop_id();
    void discard();

    [[nodiscard]] bool setting_up() const { return state_ > State::listening && state_ < State::connected; }
    [[nodiscard]] bool live() const { return state_ == State::connected && linked_; }
    [[nodiscard]] bool read_ended() const { return shut_read_ || peer_finished_ || broken_; }
    [[nodiscard]] size_t readable() const {
        return state_ == State::connected && connection_ ? connection_->readable() : 0;
    }
    [[nodiscard]] size_t sure_capacity() const;
    [[nodiscard]] size_t low_water() const;
    base::Errno take_error(int otherwise);

    // stream_probes.cpp
    void restart_probes();
    void probe_behind_sends();
    void probe_now();
    void start_probe();
    void run_probes();

    // stream_options.cpp
    base::Status configure_id(OptionName option);
    [[nodiscard]] std::optional<int> live_option(OptionName option);
    base::Status get_route(OptionReply reply) const;
    base::Status get_tcp_info(OptionReply reply) const;
    [[nodiscard]] uint32_t segment_size() const;

    // stream_connect.cpp
    base::Status open_id();
    base::Status bind_id(const SocketAddress& address);
    base::Status refresh_binding();
    base::Status start_connect(const SocketAddress& peer);
    base::Status connect_from_another_port();
    base::Status finish_connect(Lock& lock, CallSignals& signals, int while_pending);
    base::Status resolve();
    base::Status advance_connect(const ServiceEvent& event);
    base::Status send_request();
    base::Status send_on_own_thread(const rdma_conn_param& request);
    void fail_set_up(int error);

    // stream_listen.cpp
    base::Status start_listening();
    base::Status listen_again();
    bool follow_addresses() override;
    void on_request(ServiceEvent& event);
    base::Status take_request(const StreamSocket& listener, ServiceEvent& event);
    base::Status answer();
    void answer_requests();
    void report_to_listener();
    void on_settled(const std::shared_ptr<StreamSocket>& child, bool established);
    std::shared_ptr<StreamSocket> next_connection();
    [[nodiscard]] bool has_connection() const;
    void stop_listening();

    // stream_io.cpp
    base::Status check_sendable(IovecCursor& data);
    void limit_holding();
    void push();
    [[nodiscard]] base::Errno end_of_input();

    // stream_close.cpp
    void send_ending();
    [[nodiscard]] bool may_disconnect();
    void take_leave();
    [[nodiscard]] bool delivered() const;
    [[nodiscard]] bool ending_delivered() const;
    [[nodiscard]] bool finished() const;
    void await_delivery(Lock& lock, base::Deadline deadline);
    void await_silence(Lock& lock, base::Deadline deadline);
    void restart_silence();
    [[nodiscard]] bool abortive() const {
        return options_.linger.l_onoff != 0 && options_.linger.l_linger == 0;
    }
    base::Deadline start_closing();
    void finish_closing(Lock& lock, base::Deadline ending_limit);

    State state_ = State::fresh;
    int error_ = 0;  // SO_ERROR
    SocketAddress local_;
    SocketAddress peer_;
    std::optional<SocketAddress> bound_;  // as the program asked, for another try at connecting
    cm::IdPtr id_;
    std::unique_ptr<DataPath> connection_;
    const verbs::TransportTraits* traits_ = &verbs::TransportTraits::of(nullptr);  // outlives the id
    base::Deadline give_up_at_ = base::Deadline::never();  // on setting up, or on lingering
    base::Clock::time_point requested_at_;                 // set before a listener lists it

    bool connect_unreported_ = false;  // no rconnect has yet returned the outcome
    int resolve_attempts_ = 0;
    int ports_tried_ = 0;
    std::unique_ptr<verbs::IwarpRequest> iwarp_request_;  // until it is answered, the id is its thread's
    struct Remains {
        Ticket keeps_channel;
        cm::IdPtr id;
        std::unique_ptr<DataPath> connection;
    }* remains_ = nullptr;  // owned by that request, which destroys them if it is abandoned

    std::unique_ptr<Backlog> backlog_;
    std::weak_ptr<StreamSocket> listener_;  // until it has been told how the handshake went
    StreamGreeting request_;
    rdma_conn_param reply_{};

    bool linked_ = false;
    bool shut_read_ = false;
    bool shut_write_ = false;
    bool sent_shutdown_ = false;
    bool sent_disconnect_ = false;
    bool peer_finished_ = false;  // in order, so the data that came is all there is
    bool peer_gone_ = false;      // and it reads no more
    bool broken_ = false;
    bool sends_need_probe_ = false;
    base::Deadline push_at_ = base::Deadline::never();
    base::Deadline unmute_at_ = base::Deadline::never();
    base::Deadline disconnect_at_ = base::Deadline::never();
    base::Deadline silent_at_ = base::Deadline::never();  // from the first flush of the process
    base::Deadline next_probe_ = base::Deadline::never();
    base::Deadline repeat_probe_at_ = base::Deadline::never();
    base::Deadline probe_limit_ = base::Deadline::never();
    std::shared_ptr<Socket> lingering_;  // itself, from close until the peer has heard of it
};

}  // namespace hawser::rsocket
