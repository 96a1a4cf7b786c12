// One link to each node of a list, kept up, with messages that survive a reconnect. See docs/mesh.md.
//
// Memory given to an operation must stay until that operation is ready, and is not touched afterwards.
#pragma once

#include <vector>

#include <hawser/messages.hpp>

namespace hawser {

namespace detail {
class MeshCore;
struct MeshSettings;
}  // namespace detail

using NodeId = std::uint32_t;               // a place in the list, from 0
using NodeList = std::vector<std::string>;  // "name:port", "192.0.2.1:port" or "[2001:db8::1]:port"

// One address a line; # starts a comment. An error names the bad line. No name is looked up.
HAWSER_API Result<NodeList> parse_nodes(std::string_view text) noexcept;
HAWSER_API Result<NodeList> read_nodes(const std::string& path) noexcept;

// A value out of range fails join().
class HAWSER_API MeshOptions {
public:
    MeshOptions() noexcept;
    MeshOptions(const MeshOptions& other);
    MeshOptions(MeshOptions&& other) noexcept;
    MeshOptions& operator=(MeshOptions other) noexcept;
    ~MeshOptions();

    MeshOptions& link(const LinkOptions& options);  // for every link; the mesh sets the tag

    // For each node, the unconfirmed messages at which sends start to wait: 1 byte to 1 GiB; default
    // 4 MiB. A message counts as its size and 256 bytes.
    MeshOptions& queue_size(std::size_t bytes);

    MeshOptions& redial_interval(std::chrono::milliseconds time);  // 10 ms to a day; default 1 s
    MeshOptions& connect_time(std::chrono::milliseconds time);     // of one dial; likewise; default 3 s
    MeshOptions& listen_address(std::string_view address);         // default: this node's, from the list

private:
    friend struct detail::Access;
    HAWSER_INTERNAL detail::MeshSettings& settings();

    std::unique_ptr<detail::MeshSettings> state_;
};

struct MeshEvent {
    enum class Kind {
        message,      // `message` came from the node
        up,           // there is a link to it now
        down,         // the link has been lost, and `error` says how
        unconfirmed,  // `message` was for the node and won't be sent again; `error` says why
    };

    Kind kind = Kind::message;
    NodeId node = 0;
    Message message;
    std::optional<Error> error;
    bool restarted = false;  // with `up`: it is not the run of the program that was there before
    std::uint64_t reserved[2] = {};
};

// Destroying one without close() drops its links at once, and what was queued is lost.
class HAWSER_API Mesh {
public:
    Mesh() noexcept;  // a place to move one into; its operations fail with not_connected
    Mesh(Mesh&& other) noexcept;
    Mesh& operator=(Mesh&& other) noexcept;
    ~Mesh();

    // Succeeds as soon as this node listens. Links come and go as the loop is driven.
    static Operation<Mesh> join(Loop& loop, const NodeList& nodes, NodeId self,
                                const Until& until = default_connect_time, const MeshOptions& options = {});

    [[nodiscard]] NodeId self() const noexcept;
    [[nodiscard]] NodeId size() const noexcept;
    [[nodiscard]] std::size_t max_message() const noexcept;

    // A success if the node is up; otherwise what broke its link, or stopped the last dial.
    Result<> status(NodeId node) const noexcept;

    // Succeeds when the message is on its way, or if the node is down, when a copy is in its queue. Sends
    // wait in order for room, up to LinkOptions::max_waiting for each node; one more fails with
    // no_buffer_space.
    Operation<> send(NodeId node, Bytes message, const Until& until);
    Result<> post(NodeId node, Bytes message) noexcept;  // only queues; no_buffer_space if the queue is full

    // Sends to every node, this one too. Each gets it as soon as it has room, and a node that is down
    // is not waited for. It fails if any node goes without; `missed` then lists those.
    Operation<> broadcast(Bytes message, const Until& until, std::vector<NodeId>* missed = nullptr);

    // Succeeds once the node's program, or that of every other node, has had all that was sent before.
    // Of messages that came back, it overlooks only those whose events this program has already had.
    Operation<> flush(NodeId node, const Until& until);
    Operation<> flush(const Until& until);

    // After close() and the last event it fails with no_message_available.
    Operation<MeshEvent> receive(const Until& until);

    // Gets every event that no receive() waits for. An empty callback turns it off.
    void on_event(Callback<void(MeshEvent)> callback) noexcept;

    // Flushes and leaves. The mesh is closed whatever the result, and what was not confirmed comes
    // back as events.
    Operation<> close(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Mesh(std::shared_ptr<detail::MeshCore> core) noexcept;

    std::shared_ptr<detail::MeshCore> state_;
};

}  // namespace hawser
