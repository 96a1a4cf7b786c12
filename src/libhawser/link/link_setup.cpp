#include "libhawser/link/link.hpp"

namespace hawser::detail {
namespace {

// A 64-byte message with its headers; also the most that soft iWARP takes.
constexpr unsigned wished_inline_size = 80;

Error refusal_error(Refusal why, const Handshake& peer, LinkKind own_kind, const Site& site) {
    constexpr std::errc refused = std::errc::connection_refused;
    switch (why) {
        case Refusal::version:
            return format_error(std::errc::protocol_not_supported, site, "upgrade the older of the two",
                                "the peer speaks version %u of Hawser's wire format, and this end version %u",
                                peer.major, wire_major);
        case Refusal::kind:
            return format_error(std::errc::wrong_protocol_type, site, "check the port",
                                "the peer is for %s, not %s", kind_name(peer.kind), kind_name(own_kind));
        case Refusal::sizes:
            return make_error(refused, site, "the buffer sizes in the handshake are out of range");
        case Refusal::resources:
            return make_error(refused, site, "the peer is out of memory or other resources",
                              "raise its locked-memory limit (ulimit -l), or try again later");
        case Refusal::busy:
            return make_error(refused, site, "the peer has no room for another link", "try again later");
        default:
            return make_error(std::errc::protocol_error, site, "the peer doesn't speak Hawser's wire format",
                              "check the port");
    }
}

}  // namespace

Link::Link(std::shared_ptr<Reactor> reactor, LinkKind kind, LinkSettings settings, LinkUser& user)
    : reactor_(std::move(reactor)),
      kind_(kind),
      settings_(std::move(settings)),
      user_(user),
      record_order_(kind == LinkKind::stream
                        ? RecordOrder::of_stream()
                        : RecordOrder::of_messages(static_cast<uint32_t>(settings_.max_message))),
      progress_job_(*reactor_, [this] { progress(); }),
      flush_job_(*reactor_, [this] { pump(); }),
      watch_timer_(*reactor_, [this] { watch_peer(); }),
      shrink_timer_(*reactor_, [this] { shrink_if_idle(); }) {}

ConnectSettings Link::endpoint_settings() const {
    ConnectSettings chosen = settings_.connection;
    chosen.send_depth = SendQueue::depth;
    chosen.receive_depth = settings_.buffer_count + reserved_receives;
    chosen.inline_size = wished_inline_size;
    chosen.inline_size_is_a_wish = true;
    chosen.reserves_probe = false;
    chosen.longest_ack_timeout = settings_.longest_ack_timeout();
    chosen.retry_count = chosen.retry_count.value_or(7);  // peer_timeout is the limit
    chosen.rnr_retry_count = 0;
    chosen.domain = Domain::Kind::pooled;
    return chosen;
}

Result<> Link::connect(std::string_view target, Clock::time_point deadline) noexcept {
    return or_out_of_memory(Step::connect, [&]() -> Result<> {
        endpoint_ = HAWSER_CHECK(Endpoint::connect(reactor_, target, endpoint_settings(), deadline, *this));
        return {};
    });
}

Result<> Link::accept(std::unique_ptr<Endpoint> request) noexcept {
    accepting_ = true;
    endpoint_ = std::move(request);
    note_addresses();
    const Refusal fault = vet_handshake(endpoint_->peer_data(), kind_, peer_);
    const Result<> prepared = or_out_of_memory(Step::accept, [&]() -> Result<> {
        if (fault != Refusal::none) {
            return refusal_error(fault, peer_, kind_, site(Step::handshake));
        }
        HAWSER_CHECK(endpoint_->prepare(endpoint_settings(), *this));
        agree_terms();
        return {};
    });
    if (!prepared) {
        (void)endpoint_->reject(encode_refusal(kind_, fault != Refusal::none ? fault : Refusal::resources));
        return prepared.error();
    }
    watch_peer();
    return endpoint_->accept();
}

Result<> Link::on_prepare() {
    const std::shared_ptr<Domain>& domain = endpoint_->domain();
    traits_ = domain->traits();
    memory_ = HAWSER_CHECK(LinkMemory::create(domain, settings_));
    regions_ = std::make_shared<RegionTable>(domain, endpoint_->site(Step::handshake).local);
    queue_.start(endpoint_->qp(), endpoint_->queue_pair().capacity().max_inline_data, traits_.signal_from);
    inbox_.start(endpoint_->qp(), memory_->receives, settings_);
    if (const int error = inbox_.post(memory_->receives.count())) {
        return call_error(error, endpoint_->site(Step::create_queues));
    }
    endpoint_->set_private_data(encode_handshake({
        .kind = kind_,
        .features = feature_direct_writes,
        .buffer_size = static_cast<uint32_t>(settings_.buffer_size),
        .buffer_count = static_cast<uint16_t>(settings_.buffer_count),
        .first_window = static_cast<uint16_t>(settings_.first_window()),
        .max_message = static_cast<uint32_t>(settings_.max_message),
        .beacon_address = memory_->beacon().address,
        .beacon_key = memory_->beacon().key,
        .tag = settings_.tag,
    }));
    return {};
}

void Link::agree_terms() {
    window_ = Window{{.own_first = settings_.first_window(),
                      .peer_first = peer_.first_window,
                      .own_most = settings_.buffer_count,
                      .peer_most = peer_.buffer_count,
                      .speaks_first = !accepting_}};
    outbox_.start(*memory_, std::min<size_t>(settings_.buffer_size, peer_.buffer_size),
                  std::min<unsigned>(settings_.buffer_count, peer_.buffer_count));
    agreed_ = true;
}

// The accepting end is up only when the first frame has come, as it may send nothing before that.
void Link::on_established() {
    if (accepting_) {
        return;
    }
    note_addresses();
    const Result<> agreed = or_out_of_memory(Step::handshake, [&]() -> Result<> {
        if (const Refusal fault = vet_handshake(endpoint_->peer_data(), kind_, peer_);
            fault != Refusal::none) {
            return refusal_error(fault, peer_, kind_, site(Step::handshake));
        }
        agree_terms();
        return {};
    });
    if (!agreed) {
        end(agreed.error());
        return;
    }
    come_up();
    watch_peer();
    pump();
}

void Link::come_up() {
    came_up_ = true;
    progress_job_.schedule();
}

void Link::note_addresses() {
    const Site where = endpoint_->site(Step::handshake);
    local_address_ = where.local;
    peer_address_ = where.peer;
}

Error Link::explain_refusal(const Error& why) const {
    Handshake answer;
    if (!decode_handshake(why.peer_data(), answer) || answer.refusal == Refusal::none) {
        return why;
    }
    return refusal_error(answer.refusal, answer, kind_,
                         {Step::handshake, why.local_address(), why.peer_address()});
}

void Link::give_up(std::errc why) noexcept {
    if (!ended()) {
        end(came_up_ ? interruption_error(why, site(Step::handshake)) : endpoint_->interruption(why),
            Goodbye::dropped);
    }
}

}  // namespace hawser::detail
