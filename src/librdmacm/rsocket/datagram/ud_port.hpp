// A datagram socket's UD queue pair at one local address.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/base/socket_address.hpp"
#include "common/verbs/pages.hpp"
#include "librdmacm/rsocket/defaults.hpp"
#include "librdmacm/rsocket/iovec_cursor.hpp"
#include "librdmacm/rsocket/private_completions.hpp"
#include "librdmacm/rsocket/service/service.hpp"

namespace hawser::rsocket {

class UdPort {
public:
    using Deliver = std::function<void(const SocketAddress& from, std::span<const uint8_t> payload)>;

    struct Destination {
        std::shared_ptr<ibv_ah> handle;
        uint32_t qp_number = 0;
    };

    // How many datagrams a queue and a buffer of these sizes hold.
    static uint32_t depth(uint32_t queue, uint32_t buffer);

    // Fails if no device that has UD queue pairs has that address.
    static base::Result<std::unique_ptr<UdPort>> open(std::weak_ptr<ServiceClient> owner,
                                                      const SocketAddress& local, const Sizes& sizes);
    ~UdPort();

    [[nodiscard]] const Ticket& ticket() const { return ticket_; }
    [[nodiscard]] const cm::Id& id() const { return *id_; }
    [[nodiscard]] uint32_t qp_number() const { return id_->qp->qp_num; }
    [[nodiscard]] PrivateCompletions& completions() { return *completions_; }

    // For the route that an id at this port's address has resolved.
    [[nodiscard]] base::Result<verbs::Owned<ibv_ah>> handle_for(const cm::Id& resolved) const;

    [[nodiscard]] bool has_room() const { return sent_ - completed_ < send_depth_; }
    base::Status send(IovecCursor& payload, const Destination& to);
    base::Status poll(const Deliver& deliver);
    // Polls until all that was sent has left. The end of the queue pair would discard it.
    base::Status finish_sends(const Deliver& deliver, base::Deadline deadline);

private:
    UdPort() = default;
    base::Status create_qp();
    base::Status post_receive(uint32_t index);
    base::Status post_send(size_t size, const Destination& to, bool signalled);
    [[nodiscard]] size_t slot_of(uint64_t send) const { return static_cast<size_t>(send % send_depth_); }
    [[nodiscard]] uint8_t* next_send_buffer() const;
    [[nodiscard]] uint8_t* receive_buffer(uint32_t index) const;

    SocketAddress local_;
    Ticket ticket_;
    cm::IdPtr id_;
    verbs::Pages pages_;  // the send buffers, and then the receive buffers
    verbs::Owned<ibv_mr> memory_;
    std::optional<PrivateCompletions> completions_;
    std::vector<Destination> destinations_;  // by send buffer; a handle must outlive its sends
    uint32_t send_depth_ = 0;
    uint32_t receive_depth_ = 0;
    uint64_t sent_ = 0;
    uint64_t last_signalled_ = 0;
    uint64_t completed_ = 0;
};

}  // namespace hawser::rsocket
