#include "libhawser/connect/endpoint.hpp"

#include "common/base/threads/quiet_thread.hpp"
#include "common/verbs/transition.hpp"
#include "libhawser/connect/device_watch.hpp"

namespace hawser::detail {

// What is left to a thread to destroy. An iWARP request has it beforehand, so that giving up needs no memory.
struct Endpoint::Remains {
    void operator()() {
        Remains last = std::move(*this);
        // Destroying the id of a removed device could close the context that the domain still uses.
        if (last.device_removed) {
            last.qp.qp.reset();
            std::move(last.id).leave_with(*last.domain);
        }
    }

    bool device_removed = false;
    std::shared_ptr<Domain> domain;
    ReleasedQp qp;
    CmId id;
};

std::function<void()> Endpoint::prepare_remains() {
    auto remains = std::make_shared<Remains>();
    remains_ = remains.get();
    return [remains] { (*remains)(); };
}

Endpoint::~Endpoint() {
    // Elsewhere destroying the id tells the peer, and saves a QP transition.
    if (!id_.traits().disconnects_by_message) {
        disconnect();
    }
    release_id();
}

Error Endpoint::peer_gone_error() const {
    return make_error(std::errc::connection_reset, site(Step::wait),
                      "the peer closed the connection, or its program ended");
}

void Endpoint::on_removal(const CmEvent& event) {
    end(event.error(site(state_ == State::connecting ? Step::connect : Step::wait)));
    // The observer may post to the QP until it has heard, so that goes afterwards.
    device_removed_ = true;
    id_.set_handler(nullptr);
    removal_job_.schedule();
}

void Endpoint::on_disconnected(const CmEvent& event) {
    const State before = state_;
    disconnect();
    if (event.status == -ETIMEDOUT) {
        end(call_error(ETIMEDOUT, site(Step::close)));
    } else {
        end(peer_gone_error());
    }
    // A quick peer's goodbye can overtake its confirmation.
    if (before == State::accepting) {
        observer_->on_established();
    }
}

void Endpoint::end(const Error& why) {
    if (state_ == State::ended) {
        return;
    }
    state_ = State::ended;
    ending_ = why;
    next_address_.cancel();
    queue_pair_.collect_completions();
    end_job_.schedule();
}

void Endpoint::deliver_ending() {
    if (observer_ != nullptr) {
        observer_->on_ended(Error{*ending_});
    }
}

void Endpoint::disconnect() noexcept {
    if (!can_send() || reactor_->inherited()) {
        return;
    }
    state_ = State::disconnecting;
    send_disconnect();
}

void Endpoint::send_disconnect() noexcept {
    if (rdma_disconnect(id_.get()) == 0) {
        return;
    }
    queue_pair_.stop();
    // On iWARP it fails once the peer has closed, and the event is on its way. Elsewhere the peer has
    // not been told, so no answer will come.
    if (rdma_disconnect(id_.get()) != 0 && id_.traits().disconnects_by_message) {
        end(call_error(errno, site(Step::close)));
    }
}

void Endpoint::fence() noexcept {
    // An iWARP request is still open after its device's removal, and destroying its QP here would block.
    if (state_ == State::resolving || state_ == State::connecting || state_ == State::requested ||
        iwarp_request_) {
        end(interruption(std::errc::operation_canceled));
        resolver_.reset();
        release_id();
        return;
    }
    disconnect();
    queue_pair_.destroy();
}

// A QP that has been reset touches no memory, so its destruction can be left to a thread.
void Endpoint::abandon_path() noexcept {
    if (qp() == nullptr || device_removed_ || reactor_->inherited() ||
        !domain_->traits().destroy_waits_for_packets || !verbs::Transition::to(IBV_QPS_RESET).apply(*qp())) {
        return;
    }
    if (!domain_->keep_open(local_)) {
        return;
    }
    id_.get()->qp = nullptr;
    static_cast<void>(base::start_quiet_thread(Remains{.domain = domain_, .qp = queue_pair_.release()}));
}

// A link can end of a removal before it has read the event. The kernel refuses new ids on the device from the
// start of the removal, but also while the port is down.
bool Endpoint::device_is_going() noexcept {
    const rdma_cm_id& own = *id_.get();
    return device_removed_ ||
           (finds_no_device(*reactor_, local_.with_port(0)) && !verbs::port_is_down(own.verbs, own.port_num));
}

void Endpoint::release_id() noexcept {
    if (settings_.group && id_ && !reactor_->inherited() && device_is_going()) {
        settings_.group->forget_device(id_.get()->verbs);
    }
    if (iwarp_request_ && !reactor_->inherited()) {
        release_in_background();
        return;
    }
    iwarp_request_.reset();
    queue_pair_.destroy();
    if (device_removed_ && id_ && domain_) {
        std::move(id_).leave_with(*domain_);
    }
    id_ = {};
}

void Endpoint::release_in_background() noexcept {
    remains_->device_removed = device_removed_;
    remains_->domain = domain_;
    queue_pair_.stop();
    remains_->qp = queue_pair_.release();
    id_.set_handler(nullptr);
    remains_->id = std::move(id_);
    std::exchange(iwarp_request_, nullptr)->abandon();
}

}  // namespace hawser::detail
