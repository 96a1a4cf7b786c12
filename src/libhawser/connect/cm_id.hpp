// rdma_cm ids on the loop's one event channel. Events are copied and acknowledged before anyone
// sees them, so destroying an id never waits for an acknowledgement.
#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <memory>

#include "common/verbs/traits.hpp"
#include "libhawser/connect/connect_settings.hpp"
#include "libhawser/errors/errors.hpp"
#include "libhawser/loop/reactor.hpp"

namespace hawser::detail {

class CmId;
class Domain;

struct CmEvent {
    [[nodiscard]] Bytes data() const { return {private_data.data(), private_data_size}; }
    [[nodiscard]] Error error(const Site& site) const { return event_error(type, status, site, data()); }

    rdma_cm_event_type type;
    int status;
    decltype(rdma_cm_event::param) param;  // its private_data pointer is valid only as a multicast cookie
    std::array<std::byte, 256> private_data;
    size_t private_data_size;
    CmId* request;  // the new id of a CONNECT_REQUEST; rejected unless the handler moves from it
};

class CmHandler {
public:
    virtual void on_cm_event(const CmEvent& event) = 0;  // may destroy the id; must not throw

protected:
    ~CmHandler() = default;
};

class CmChannel;

class CmId {
public:
    static Result<CmId> create(Reactor& reactor, rdma_port_space space, CmHandler& handler,
                               const Site& site) noexcept;

    CmId() = default;
    CmId(std::shared_ptr<CmChannel> channel, rdma_cm_id* id) : channel_(std::move(channel)), id_(id) {}
    CmId(CmId&& other) noexcept
        : channel_(std::move(other.channel_)), id_(std::exchange(other.id_, nullptr)) {}
    CmId& operator=(CmId&& other) noexcept;
    ~CmId();

    explicit operator bool() const { return id_ != nullptr; }
    [[nodiscard]] rdma_cm_id* get() const { return id_; }
    [[nodiscard]] Address local_address() const { return Address{rdma_get_local_addr(id_)}; }
    [[nodiscard]] Address peer_address() const { return Address{rdma_get_peer_addr(id_)}; }
    [[nodiscard]] const verbs::TransportTraits& traits() const;

    void set_handler(CmHandler* handler) const;

    // It fails only if the peer has given up already, which serves as well.
    void reject(Bytes data) const noexcept;

    // Between these two any thread may have the id, and its events wait. After the second it has no handler.
    Result<> leave_loop(Reactor& reactor, const Site& site) noexcept;
    Result<> join_loop(Reactor& reactor, const Site& site) noexcept;
    [[nodiscard]] bool inherited() const;

    // After DEVICE_REMOVAL: the id keeps the device's context valid until nothing else uses it.
    void leave_with(const Domain& domain) && noexcept;

    template <class Value>
    [[nodiscard]] Result<> set_option(int name, Value value, const Site& site) const noexcept {
        if (rdma_set_option(id_, RDMA_OPTION_ID, name, &value, sizeof value) != 0) {
            return call_error(errno, site);
        }
        return {};
    }

    // Sets whichever of TOS, the ACK time-out and (before binding) address reuse were chosen.
    [[nodiscard]] Result<> apply(const ConnectSettings& settings, const Site& site) const noexcept;

private:
    template <class Open>
    Result<> migrate(Open open, const Site& site) noexcept;

    std::shared_ptr<CmChannel> channel_;
    rdma_cm_id* id_ = nullptr;
};

}  // namespace hawser::detail
