// The inside of a Mesh: joins the peers' logic to real links, the loop and the program.
//
// core.cpp listens, dials and delivers events; core_requests.cpp has the operations that wait on nodes.
#pragma once

#include "libhawser/channel/link_listener.hpp"
#include "libhawser/loop/waiters.hpp"
#include "libhawser/mesh/peer.hpp"

namespace hawser::mesh {

struct Settings {
    transport::LinkSettings link;
    size_t queue_size = Bounds{}.queue_size;
    std::chrono::milliseconds redial_interval = std::chrono::seconds{1};
    std::chrono::milliseconds connect_time = default_connect_time;
    std::string listen_address;
};

class Core : public std::enable_shared_from_this<Core> {
public:
    Core(std::shared_ptr<cxx::Reactor> reactor, const MeshOptions& options);
    ~Core() { drop(); }

    Result<> start(const NodeList& nodes, NodeId self);
    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why) { listener_->give_up(why); }
    void drop() noexcept;

    [[nodiscard]] const PeerTerms& terms() const { return terms_; }
    [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
    [[nodiscard]] Result<> status(NodeId node) const;

    Operation<> send(NodeId node, Bytes message, const Until& until);
    Result<> post(NodeId node, Bytes message) noexcept;
    Operation<> broadcast(Bytes message, const Until& until, std::vector<NodeId>* missed);
    Operation<> flush(std::optional<NodeId> node, const Until& until);
    Operation<> close(const Until& until);

    Operation<MeshEvent> receive(const Until& until);
    void on_event(Callback<void(MeshEvent)> callback);

private:
    enum class Purpose { send, broadcast, flush, close };
    enum class Stage { open, flushing, leaving, closed };
    struct Request;

    // A request's business with one node.
    struct Claim : cxx::Linked<> {
        Request* request = nullptr;
        NodeId node = 0;
        bool met = false;
        uint64_t accepted = 0;    // a flush waits for this many to be settled
        uint64_t taken_back = 0;  // and fails if more than this many have been handed back
    };

    struct Request {
        [[nodiscard]] bool sends() const { return purpose == Purpose::send || purpose == Purpose::broadcast; }

        Purpose purpose = Purpose::send;
        Bytes message;
        std::vector<NodeId>* missed = nullptr;
        std::vector<Claim> claims;
        size_t open_claims = 0;
        std::optional<std::errc> failure;
        cxx::Promise<> promise;
        std::list<Request>::iterator place;
    };

    struct Node : cxx::Linked<> {
        Node(Core& core, NodeId id);

        cxx::Job job;
        cxx::Timer timer;
        Peer peer;
        cxx::List<Claim> line;  // sends that wait for room, and flushes behind them
        cxx::List<Claim> flushes;
        size_t sends_in_line = 0;
    };

    Result<> listen();
    void on_listening(const Result<>& outcome);
    void on_link(std::shared_ptr<transport::Channel> channel) noexcept;
    Result<std::unique_ptr<Wire>> dial(NodeId id, Clock::time_point deadline);
    void advance(Node& node);
    void shut() noexcept;

    void deliver();
    MeshEvent give_event();
    void confirm_given();
    void call_back();

    [[nodiscard]] Result<> check_node(NodeId node, Step step) const;
    [[nodiscard]] Result<> admit(NodeId node, size_t size) const;
    bool queue_at_once(Node& node, Bytes message);
    void begin(Request wanted, std::optional<NodeId> only, cxx::Promise<>& promise, const Until& until);
    void serve(Node& node);
    void serve_line(Node& node);
    void settle(Claim& claim, std::optional<std::errc> failure);
    void release(Request& request);
    void interrupt(Request& request, std::errc why);
    void finish(Request& request);
    [[nodiscard]] static Result<> outcome_of(const Request& request) noexcept;
    void finish_leaving_if_alone();

    std::shared_ptr<cxx::Reactor> reactor_;
    Settings settings_;
    PeerTerms terms_;
    NodeList addresses_;
    Address local_;
    Stage stage_ = Stage::open;

    Entries events_;
    std::vector<std::unique_ptr<Node>> nodes_;
    std::shared_ptr<transport::LinkListener> listener_;
    std::list<Request> requests_;
    Request* closer_ = nullptr;
    Result<> close_result_;

    cxx::Waiters<MeshEvent> receivers_;
    transport::CallbackSlot<void(MeshEvent)> on_event_;
    cxx::List<Node> given_;  // nodes whose events the program may not have seen yet
    cxx::Job callback_job_;
    cxx::Job confirm_job_;
    cxx::Timer listen_timer_;
};

}  // namespace hawser::mesh
