#include "libhawser/connect/cm_id.hpp"

#include <cstring>

#include "common/verbs/muted_sends.hpp"
#include "libhawser/memory/domain.hpp"

namespace hawser::detail {

// Shared by its ids, any of which a helper thread may be the last to destroy.
class CmChannel {
public:
    CmChannel() = default;
    ~CmChannel() {
        if (native != nullptr) {
            rdma_destroy_event_channel(native);
        }
    }
    CmChannel(const CmChannel&) = delete;
    CmChannel& operator=(const CmChannel&) = delete;

    ForkGuard fork_guard;
    rdma_event_channel* native = nullptr;
};

namespace {

// A flood of requests must leave time for completions and timers.
constexpr int events_at_a_time = 32;

CmEvent copy_of(const rdma_cm_event& event) {
    CmEvent copy{.type = event.event, .status = event.status, .param = event.param};
    if (event.param.conn.private_data != nullptr) {
        copy.private_data_size = event.param.conn.private_data_len;
        std::memcpy(copy.private_data.data(), event.param.conn.private_data, copy.private_data_size);
    }
    return copy;
}

base::Result<std::shared_ptr<CmChannel>> open_cm_channel() {
    auto opened = std::make_shared<CmChannel>();
    opened->native = rdma_create_event_channel();
    if (opened->native == nullptr) {
        return base::last_errno();
    }
    return opened;
}

class CmEvents {
public:
    explicit CmEvents(Reactor& reactor) : watch_(reactor, [this] { read_events(); }) {}

    // Opened at first need, so that a loop can be made on a machine without RDMA.
    base::Result<std::shared_ptr<CmChannel>> channel() {
        if (!channel_) {
            auto opened = HAWSER_TRY(open_cm_channel());
            HAWSER_TRY(base::set_nonblocking(opened->native->fd));
            HAWSER_TRY(watch_.start(opened->native->fd));
            channel_ = std::move(opened);
        }
        return channel_;
    }

    // One that nobody reads.
    base::Result<std::shared_ptr<CmChannel>> unread_channel() {
        if (!unread_channel_) {
            unread_channel_ = HAWSER_TRY(open_cm_channel());
        }
        return unread_channel_;
    }

private:
    void read_events() {
        rdma_cm_event* event = nullptr;
        for (int i = 0; i < events_at_a_time; ++i) {
            if (rdma_get_cm_event(channel_->native, &event) != 0) {
                if (errno == EACCES) {
                    watch_.stop();  // after a change of user it would be readable for ever
                }
                return;
            }
            CmEvent copy = copy_of(*event);
            const bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
            auto* handler = static_cast<CmHandler*>((is_request ? event->listen_id : event->id)->context);
            CmId request;
            if (is_request) {
                request = CmId{channel_, event->id};
                request.set_handler(nullptr);
                copy.request = &request;
            }
            rdma_ack_cm_event(event);
            if (handler != nullptr) {
                handler->on_cm_event(copy);
            }
        }
    }

    std::shared_ptr<CmChannel> channel_;
    std::shared_ptr<CmChannel> unread_channel_;
    Watch watch_;
};

}  // namespace

Result<CmId> CmId::create(Reactor& reactor, rdma_port_space space, CmHandler& handler,
                          const Site& site) noexcept {
    if (reactor.inherited()) {
        return inherited_error(site.step);
    }
    return or_out_of_memory(site.step, [&]() -> Result<CmId> {
        const Site setting_up{Step::set_up, site.local, site.peer};
        auto channel = reactor.service<CmEvents>().channel();
        if (!channel) {
            return call_error(channel.error(), setting_up);
        }
        rdma_cm_id* id = nullptr;
        if (rdma_create_id((*channel)->native, &id, &handler, space) != 0) {
            return call_error(errno, setting_up);
        }
        return CmId{*std::move(channel), id};
    });
}

CmId& CmId::operator=(CmId&& other) noexcept {
    const CmId old{std::move(*this)};
    channel_ = std::move(other.channel_);
    id_ = std::exchange(other.id_, nullptr);
    return *this;
}

CmId::~CmId() {
    if (id_ != nullptr && channel_->fork_guard.may_destroy(id_)) {
        rdma_destroy_id(id_);
    }
}

const verbs::TransportTraits& CmId::traits() const {
    return verbs::TransportTraits::of(id_ != nullptr ? id_->verbs : nullptr);
}

void CmId::reject(Bytes data) const noexcept {
    verbs::send_handshake(traits(),
                          [&] { return rdma_reject(id_, data.data(), static_cast<uint8_t>(data.size())); });
}

void CmId::set_handler(CmHandler* handler) const {
    id_->context = handler;
}

template <class Open>
Result<> CmId::migrate(Open open, const Site& site) noexcept {
    return or_out_of_memory(site.step, [&]() -> Result<> {
        base::Result<std::shared_ptr<CmChannel>> channel = open();
        if (!channel || rdma_migrate_id(id_, (*channel)->native) != 0) {
            return call_error(channel ? errno : channel.error(), site);
        }
        channel_ = *std::move(channel);
        set_handler(nullptr);
        return {};
    });
}

Result<> CmId::leave_loop(Reactor& reactor, const Site& site) noexcept {
    return migrate([&] { return reactor.service<CmEvents>().unread_channel(); }, site);
}

Result<> CmId::join_loop(Reactor& reactor, const Site& site) noexcept {
    if (inherited() || reactor.inherited()) {
        return inherited_error(site.step);
    }
    return migrate([&] { return reactor.service<CmEvents>().channel(); }, site);
}

bool CmId::inherited() const {
    return channel_->fork_guard.inherited();
}

void CmId::leave_with(const Domain& domain) && noexcept {
    set_handler(nullptr);
    try {
        domain.keep_open(std::make_shared<CmId>(std::move(*this)));
    } catch (const std::bad_alloc&) {
        id_ = nullptr;  // better a lost id than a freed context
    }
}

Result<> CmId::apply(const ConnectSettings& settings, const Site& site) const noexcept {
    if (settings.tos) {
        HAWSER_CHECK(set_option(RDMA_OPTION_ID_TOS, static_cast<uint8_t>(*settings.tos), site));
    }
    if (settings.ack_timeout && id_->qp_type == IBV_QPT_RC) {
        HAWSER_CHECK(
            set_option(RDMA_OPTION_ID_ACK_TIMEOUT, static_cast<uint8_t>(*settings.ack_timeout), site));
    }
    if (settings.reuse_address.value_or(false) && local_address().empty()) {
        HAWSER_CHECK(set_option(RDMA_OPTION_ID_REUSEADDR, 1, site));
    }
    return {};
}

}  // namespace hawser::detail
