// A reliable connection: one rdma_cm id and its queue pair.
#pragma once

#include <infiniband/verbs.h>

#include <any>
#include <memory>
#include <string_view>

#include <hawser/device.hpp>
#include <hawser/loop.hpp>
#include <hawser/options.hpp>

struct rdma_cm_id;

namespace hawser {

namespace detail {
class ConnectionState;
}

// Destroying it disconnects without waiting, and ends its operations with operation_canceled.
class HAWSER_API Connection {
public:
    Connection() noexcept;  // a place to move one into; its operations fail with not_connected
    Connection(Connection&& other) noexcept;
    Connection& operator=(Connection&& other) noexcept;
    ~Connection();

    [[nodiscard]] bool is_open() const noexcept;
    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] Bytes peer_data() const noexcept;  // the private data of its request or its accept
    [[nodiscard]] Result<Device> device() const noexcept;

    // Short for device()->allocate().
    [[nodiscard]] Result<Memory> allocate(std::size_t size,
                                          RemoteAccess access = RemoteAccess::none) const noexcept;

    // How long look_up_name, resolve_address, resolve_route, create_queues, connect or accept took.
    [[nodiscard]] Clock::duration time_of(Step step) const noexcept;

    // The program's own data. It moves with the connection and is destroyed with it.
    [[nodiscard]] std::any& user_data();

    // Completes a connection that came from Request::prepare.
    Operation<> accept(const Until& until);

    // Each posts one work request. A device can't take one back, so a deadline or a cancellation
    // breaks the connection; Operation::ready_within waits without that.
    Operation<> send(Slice from, const Until& until);
    Operation<std::size_t> receive(Slice into, const Until& until);
    Operation<> read(Slice into, RemoteMemory from, const Until& until);
    Operation<> write(Slice from, RemoteMemory to, const Until& until);

    // Succeeds when the peer disconnects or its program ends; fails if the connection ends otherwise.
    Operation<> closed(const Until& until);

    // Waits for sends, reads and writes in flight, disconnects, and waits for the peer to agree.
    // The connection is closed afterwards whatever the result.
    Operation<> close(const Until& until);

    // For the program's own work requests. Any wr_id below 2^63 is free. Ask again after each wait:
    // the QP is gone once a transfer has been abandoned, and both are after device removal.
    [[nodiscard]] rdma_cm_id* native_id() const noexcept;
    [[nodiscard]] ibv_qp* native_qp() const noexcept;
    Operation<ibv_wc> next_completion(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Connection(std::shared_ptr<detail::ConnectionState> session) noexcept;

    std::shared_ptr<detail::ConnectionState> state_;
};

// The target is "name:port", "192.0.2.1:port" or "[2001:db8::1]:port". Each address of a name is
// tried in turn, and `until` covers it all.
HAWSER_API Operation<Connection> connect(Loop& loop, std::string_view target, const Until& until,
                                         const Options& options = {});

}  // namespace hawser
