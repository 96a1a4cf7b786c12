// The keeper's side of one try to move a connection: it finds the peer over rdma_cm, attaches the socket, and
// owns the RDMA objects until the socket is back on TCP.
//
// The TCP client listens on the RDMA port that has the number of its own TCP port, and the server dials that.
// So no worker owns a port, and a forked child is as good as its parent.
#pragma once

#include <map>

#include "common/base/fd.hpp"
#include "common/base/socket_address.hpp"
#include "common/verbs/domain_pool.hpp"
#include "preload/tcp/rdma/attachment.hpp"
#include "preload/tcp/rdma/own_descriptors.hpp"

namespace hawser::preload::tcp {

// What all moves of the process share.
struct MoveResources {
    rdma_event_channel* events = nullptr;
    std::map<ibv_context*, verbs::DomainPool<ibv_pd>> domains;
    unsigned queue_pairs = 0;
    unsigned dials = 0;
};

class Move {
public:
    // What the keeper waits for on behalf of a move.
    struct Wait {
        std::array<pollfd, 3> fds{pollfd{-1, 0, 0}, pollfd{-1, 0, 0}, pollfd{-1, 0, 0}};
        moving::Time limit = moving::Time::max();
        std::optional<Attachment::Sleep> sleep;
    };

    Move(MoveResources& resources, SocketRef socket, uint32_t request);
    ~Move();
    Move(const Move&) = delete;
    Move& operator=(const Move&) = delete;

    // `id` is the event's own. The event has been acknowledged, and `data` is a copy of its private data.
    void handle(rdma_cm_event_type event, rdma_cm_id* id, moving::Bytes data);

    // Checks timers and lets the protocol run.
    Wait prepare();
    void resume(const Wait& wait);

    // Gives up if the socket is not attached.
    void cancel(const char* why);
    [[nodiscard]] bool has_ended() const { return stage_ == Stage::ended; }

    // The part of destruction that can block for long. It closes no descriptor.
    void disconnect();

private:
    enum class Stage { listening, dialling, accepting, attached, ended };

    // Why a step failed. A lasting reason keeps the socket on TCP for good.
    struct Obstacle {
        const char* why = nullptr;
        bool lasting = false;

        explicit operator bool() const { return why != nullptr; }
    };

    Obstacle start();
    Obstacle bind(rdma_cm_id*& id, const SocketAddress& address);
    Obstacle react(rdma_cm_event_type event, rdma_cm_id* id, moving::Bytes data);
    Obstacle dial();
    Obstacle answer(rdma_cm_id* id, moving::Bytes data);
    Obstacle create_queue_pair();
    Obstacle send_greeting(int (*send)(rdma_cm_id*, rdma_conn_param*), uint64_t digest);
    Obstacle attach();
    bool take_digests();
    void check_activity(TcpRecord& socket);
    void give_up(Obstacle obstacle);
    void enter(Stage stage);

    MoveResources& resources_;
    SocketRef socket_;
    uint32_t request_;
    Stage stage_ = Stage::listening;
    moving::Time due_{0};
    uint64_t activity_seen_ = 0;

    SocketAddress local_;
    SocketAddress peer_;
    moving::Terms terms_;
    rdma_cm_id* listener_ = nullptr;
    rdma_cm_id* id_ = nullptr;
    std::unique_ptr<AttachedQp> queue_pair_;
    base::Fd bell_;
    std::array<OwnNumber, 2> own_numbers_;
    std::optional<Attachment> attachment_;  // in place, since it is made under locks that a handler may want
};

}  // namespace hawser::preload::tcp
