#include "libhawser/connect/device_watch.hpp"

#include "libhawser/memory/domain.hpp"

namespace hawser::detail {
namespace {

// ENXIO comes if it went just after the bind.
bool is_missing_device(int error) {
    return error == ENODEV || error == ENXIO;
}

}  // namespace

bool finds_no_device(Reactor& reactor, const Address& local) noexcept {
    struct Unread final : CmHandler {
        void on_cm_event(const CmEvent& /*event*/) override {}
    } unread;
    const Result<CmId> id = CmId::create(reactor, RDMA_PS_TCP, unread, {Step::set_up, local});
    return id && rdma_bind_addr(id->get(), const_cast<sockaddr*>(local.native())) != 0 &&
           is_missing_device(errno);
}

DeviceWatch::DeviceWatch(Reactor& reactor, const Address& local, Observer& on_removal)
    : local_(local), on_removal_(on_removal) {
    Result<CmId> id = CmId::create(reactor, RDMA_PS_TCP, *this, {Step::set_up, local});
    if (!id) {
        return;
    }
    if (rdma_bind_addr(id->get(), const_cast<sockaddr*>(local.native())) != 0) {
        found_no_device_ = is_missing_device(errno);
        return;
    }
    if (id->get()->verbs == nullptr) {
        return;
    }
    if (Result<std::shared_ptr<Domain>> domain = Domain::open(id->get()->verbs, Domain::Kind::shared)) {
        id_ = *std::move(id);
        domain_ = *std::move(domain);
    }
}

DeviceWatch::~DeviceWatch() = default;

void DeviceWatch::on_cm_event(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        on_removal_(domain_->context());
        std::move(id_).leave_with(*domain_);
        domain_.reset();
    }
}

}  // namespace hawser::detail
