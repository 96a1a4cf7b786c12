#include "libhawser/link/link.hpp"

namespace hawser::detail {
namespace {

const char* goodbye_words(Goodbye reason) {
    switch (reason) {
        case Goodbye::violation:
            return "the peer broke the link over something that this end sent";
        case Goodbye::resources:
            return "the peer broke the link for want of memory";
        case Goodbye::interrupted:
            return "the peer broke the link to stop a transfer that was under way";
        default:
            return "the peer dropped the link without closing it";
    }
}

// A dying process can lose its memory regions before its QP, which then refuses work. Only a key that the
// user gave can be wrong in itself.
bool peer_memory_has_gone(ibv_wc_status status, const Transfer* transfer) {
    const bool refused =
        status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR;
    return refused && (transfer == nullptr || !transfer->plan.raw_key);
}

}  // namespace

Link::~Link() {
    end(Error{std::errc::operation_canceled, Step::close}, Goodbye::dropped);
}

uint64_t Link::request_probe() {
    probes_wanted_ = probes_posted_ + 1;
    const uint64_t ticket = probes_wanted_;
    pump();
    return ticket;
}

// It reads a byte and not nothing, since Soft-RoCE takes a repeated empty read for a bad key.
void Link::post_probe(SendQueue::Batch& batch) {
    if (probes_wanted_ > probes_posted_ && (probes_posted_ == probes_answered_ || probe_overdue_) &&
        batch.room() > 1) {
        probe_overdue_ = false;
        ++probes_posted_;
        batch
            .add({Work::Kind::probe, {}, nullptr, outbox_.data_frames_posted()}, IBV_WR_RDMA_READ,
                 memory_->probe_sink(), true)
            .wr.rdma = {peer_.beacon_address, peer_.beacon_key};
    }
}

void Link::watch_peer() {
    const bool starting = !std::exchange(watching_, true);
    silent_periods_ = std::exchange(heard_, false) || starting ? 0 : silent_periods_ + 1;
    if (silent_periods_ + 1 >= LinkSettings::watch_periods) {
        lose(with_local_fault(
            format_error(std::errc::host_unreachable, site(Step::wait),
                         "check the peer's host and the network; if it happens with the first large "
                         "message, compare the MTUs of both ends and the switches",
                         "the peer's device has not answered within %lld ms",
                         static_cast<long long>(settings_.peer_timeout.count()))));
        return;
    }
    // A later packet shows the receiver that one was lost, and both RoCE and TCP then repair that at once.
    // Their timers may be too slow: TCP's has a floor of 200 ms, and a card may have a floor of its own.
    if (silent_periods_ > 0) {
        probe_overdue_ = true;
        request_probe();
    }
    watch_timer_.set_after(settings_.peer_timeout / LinkSettings::watch_periods);
}

void Link::on_path_changed() {
    if (came_up_) {
        request_probe();
    }
}

void Link::close() {
    if (closing_ == Closing::no) {
        closing_ = Closing::draining;
        pump();
        advance_closing();
    }
}

// A read is answered only after all that was posted before it has arrived, so none of this needs the
// peer's program. The peer may leave as soon as it has the farewell, so the data is confirmed first.
void Link::advance_closing() {
    if (ended()) {
        return;
    }
    if (closing_ == Closing::draining && !outbox_.backlogged() && !outbox_.offer_waiting() &&
        transfers_.idle()) {
        closing_ = Closing::confirming;
        closing_probe_ = outbox_.delivered() && transfers_.bytes_moved() == 0 ? 0 : request_probe();
    }
    if (closing_ == Closing::confirming && probe_answered(closing_probe_) && queue_.room() > 0) {
        closing_ = Closing::leaving;
        {
            SendQueue::Batch batch{queue_};
            outbox_.post_farewell(batch, Goodbye::closed);
        }
        closing_probe_ = request_probe();
    }
    if (closing_ == Closing::leaving && probe_answered(closing_probe_)) {
        end_closed();
    }
}

void Link::end_closed() {
    end(make_error(std::errc::not_connected, site(Step::close), "the link has been closed"), {},
        Ending::closed_here);
}

void Link::on_goodbye(Goodbye reason) {
    if (reason == Goodbye::closed) {
        end(make_error(std::errc::broken_pipe, site(Step::close), "the peer has closed the link"), {},
            Ending::closed_by_peer);
    } else {
        end(make_error(std::errc::connection_reset, site(Step::close), goodbye_words(reason)), {},
            reason == Goodbye::dropped ? Ending::dropped_by_peer : Ending::broken);
    }
}

void Link::on_failed_work(const ibv_wc& completion) {
    if (!came_up_ && !accepting_) {
        return;  // receives flushed by a failed attempt; the endpoint says why, or tries another address
    }
    const Step step = completion.wr_id == Inbox::receive_id ? Step::receive : Step::send;
    if (completion.status == IBV_WC_RETRY_EXC_ERR) {
        lose(completion_error(completion, site(step)));
    } else if (const rdma_cm_id* id = endpoint_->id();
               !endpoint_->ending() && verbs::port_is_down(id->verbs, id->port_num)) {
        // Soft-RoCE stops a QP whose packet can't leave, which looks like the peer's going.
        lose(with_local_fault(make_error(std::errc::host_unreachable, site(step),
                                         "the link broke while this host's port was down")));
    } else if (traits_.is_flush(completion.status)) {
        lose(make_error(std::errc::connection_reset, site(step),
                        "the connection broke: the peer has ended, or one end used memory that it may not"));
    } else if (peer_memory_has_gone(completion.status, queue_.transfer_of(completion.wr_id))) {
        lose(make_error(std::errc::connection_reset, site(step),
                        "the peer's memory has gone: its program ended, or it withdrew a region in use"));
    } else {
        end(completion_error(completion, site(step)));
    }
}

void Link::on_ended(const Error& why) {
    if (came_up_ && why == std::errc::connection_reset) {
        lose(make_error(std::errc::connection_reset, site(Step::wait),
                        "the peer went away without closing the link"));
    } else {
        end(came_up_ ? why : explain_refusal(why));
    }
}

// After our farewell, the peer's going is what we expect.
void Link::lose(const Error& why) {
    if (closing_ == Closing::leaving) {
        end_closed();
    } else {
        end(why);
    }
}

void Link::end_if_inherited() noexcept {
    if (reactor_->inherited() && !ended()) {
        end(inherited_error(Step::wait));
    }
}

void Link::break_for_interruption(Step step) noexcept {
    end(make_error(std::errc::connection_aborted, site(step),
                   "the link was broken to stop a transfer that was cancelled or out of time"),
        Goodbye::interrupted);
}

void Link::break_for_violation(Violation violation) noexcept {
    end(format_error(std::errc::protocol_error, site(Step::receive), {}, "the peer sent %s", violation),
        Goodbye::violation);
}

void Link::end(const Error& why, std::optional<Goodbye> tell_peer, Ending how) noexcept {
    if (ended()) {
        return;
    }
    ending_ = how;
    failure_ = why;
    const bool inherited = reactor_->inherited();
    if (tell_peer && came_up_ && closing_ != Closing::leaving && queue_.room() > 0 && !inherited) {
        SendQueue::Batch batch{queue_};
        outbox_.post_farewell(batch, *tell_peer);
    }
    queue_.forget_held();
    endpoint_.reset();

    transfers_.stop_all();
    queue_.note_all_ended();
    for (Work work; queue_.retire(work);) {
        if (work.kind == Work::Kind::transfer) {
            transfers_.retire(work, false);
        }
    }
    want_.reset();
    landing_ = {};
    outbox_.stop();
    if (!inbox_.stop(!inherited)) {
        ending_ = Ending::broken;
        failure_ = Error{std::errc::not_enough_memory, Step::receive};
    }
    if (regions_) {
        regions_->on_region_gone = {};
    }
    regions_.reset();
    memory_.reset();
    watch_timer_.cancel();
    shrink_timer_.cancel();
    progress_job_.schedule();
}

}  // namespace hawser::detail
