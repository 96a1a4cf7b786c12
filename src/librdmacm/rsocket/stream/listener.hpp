// A listening rsocket's backlog. As with TCP, handshakes finish without the program's help.
#pragma once

#include <list>

#include "librdmacm/rsocket/service/service.hpp"
#include "librdmacm/rsocket/socket_options.hpp"
#include "librdmacm/rsocket/stream/data_path.hpp"

namespace hawser::rsocket {

class StreamSocket;

// What a peer has asked for, until it is answered.
class PeerRequest {
public:
    static base::Result<PeerRequest> read(const ServiceEvent& event,
                                          int family);  // EPROTO if it is no rsocket
    base::Result<std::unique_ptr<DataPath>> accept(cm::Id& id, Sizes& sizes) const;

    [[nodiscard]] base::Clock::duration age() const { return base::Clock::now() - arrived_; }

private:
    StreamGreeting greeting_;
    rdma_conn_param reply_{};
    base::Clock::time_point arrived_;
};

// The listening socket's lock guards it, and is taken before those of the sockets in it.
class SocketListener {
public:
    using Child = std::shared_ptr<StreamSocket>;

    // Requests that find the backlog full wait unanswered, which costs little. Past this many they are
    // refused.
    static constexpr size_t most_unanswered = 1024;

    SocketListener(const SocketOptions& options, const Ticket& ticket) : options_(options), ticket_(ticket) {}

    void set_backlog(int backlog);
    [[nodiscard]] size_t size() const { return unanswered_.size() + answered_.size() + established_.size(); }
    [[nodiscard]] bool is_full() const { return unanswered_.size() >= most_unanswered; }
    void add(Child child) { unanswered_.push_back(std::move(child)); }
    void answer_requests();
    bool settle(const Child& child, bool established);  // returns whether the program can now take it

    [[nodiscard]] bool has_connection() const;
    Child take_connection();  // null if the one that was next in line could not be answered

    // Connections that the program has not taken are reset, as TCP's are.
    void reset_all();

private:
    const SocketOptions& options_;
    const Ticket& ticket_;
    size_t limit_ = 0;

    // They move on by splicing, which can't fail.
    std::list<Child> unanswered_;
    std::list<Child> answered_;
    std::list<Child> established_;
};

}  // namespace hawser::rsocket
