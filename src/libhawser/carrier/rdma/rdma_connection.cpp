#include "libhawser/carrier/rdma/rdma_connection.hpp"

#include <bit>

#include "common/verbs/muted_sends.hpp"

namespace hawser::detail {
namespace {

constexpr uint64_t lent_buffer_id = uint64_t{1} << 62;

// A 64-byte message with its headers; also the most that soft iWARP takes.
constexpr unsigned wished_inline_size = 80;

// Well under the depth, so that a full queue always has a completion on its way.
constexpr unsigned most_unsignalled = send_queue_depth / 2;

static_assert(send_queue_depth <= 128);
constexpr size_t request_bit(uint64_t id) {
    return id % 128;
}

class RdmaRequest final : public CarrierRequest {
public:
    void reject(const HandshakeBytes& why) noexcept override {
        if (id && !id.inherited()) {
            id.reject(why);
        }
    }

    Result<std::unique_ptr<CarrierConnection>> open(const std::shared_ptr<Reactor>& reactor) override {
        HAWSER_CHECK(id.join_loop(*reactor, {Step::accept, id.local_address(), id.peer_address()}));
        return std::make_unique<RdmaConnection>(std::make_unique<Endpoint>(reactor, std::move(id), event));
    }

    CmId id;
    CmEvent event{};
};

// The longest ACK time-out that lets the device repeat a lost packet before the peer is given up. A device
// may wait four times what it is told. Its eight tries still outlast the wait for an answer.
unsigned longest_ack_timeout(Clock::duration answer_time) {
    const auto units = static_cast<uint64_t>(answer_time / 4 / verbs::ack_time_unit);
    return std::min(static_cast<unsigned>(std::bit_width(units)) - 1, 31U);
}

ConnectSettings endpoint_settings(const CarrierSettings& settings) {
    ConnectSettings chosen = settings.connection;
    chosen.send_depth = send_queue_depth;
    chosen.receive_depth = settings.most_receives;
    chosen.inline_size = wished_inline_size;
    chosen.inline_size_is_a_wish = true;
    chosen.reserves_probe = false;
    chosen.longest_ack_timeout = longest_ack_timeout(settings.answer_time);
    chosen.retry_count = chosen.retry_count.value_or(7);  // the link's own time-out is the limit
    chosen.rnr_retry_count = 0;
    chosen.domain = Domain::Kind::pooled;
    return chosen;
}

bool is_refusal(ibv_wc_status status) {
    return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR;
}

}  // namespace

Error with_carrier_advice(const Error& error) noexcept {
    const bool lacks_device =
        error == std::errc::no_such_device || error == std::errc::no_such_file_or_directory;
    return lacks_device && error.step() <= Step::resolve_address
               ? with_words(error, {}, "or set HAWSER_CARRIER=tcp at both ends to run over TCP")
               : error;
}

Result<std::unique_ptr<CarrierConnection>> RdmaConnection::connect(const std::shared_ptr<Reactor>& reactor,
                                                                   std::string_view target,
                                                                   const CarrierSettings& settings,
                                                                   Clock::time_point deadline,
                                                                   CarrierUser& user) {
    auto made = std::make_unique<RdmaConnection>();
    made->begin(*reactor, settings, user);
    made->endpoint_ =
        HAWSER_CHECK(Endpoint::connect(reactor, target, endpoint_settings(settings), deadline, *made));
    return made;
}

Result<> RdmaConnection::accept(const CarrierSettings& settings, CarrierUser& user) noexcept {
    accepting_ = connected_ = true;
    HAWSER_CHECK(or_out_of_memory(Step::accept, [&] {
        begin(*endpoint_->reactor(), settings, user);
        return endpoint_->prepare(endpoint_settings(settings), *this);
    }));
    return endpoint_->accept();
}

void RdmaConnection::begin(Reactor& reactor, const CarrierSettings& settings, CarrierUser& user) {
    user_ = &user;
    buffer_size_ = static_cast<uint32_t>(settings.buffer_size);
    first_buffers_ = settings.first_buffers;
    set_up_.emplace(reactor);
}

void RdmaConnection::stop() noexcept {
    set_up_.reset();
    spare_buffers_ = {};
    endpoint_.reset();
}

Result<std::unique_ptr<CarrierRequest>> RdmaConnection::leave_loop() {
    auto request = std::make_unique<RdmaRequest>();
    HAWSER_CHECK(endpoint_->release_request(request->id, request->event));
    return request;
}

Result<UnboundQp> RdmaConnection::supply_qp(const std::shared_ptr<Domain>& group_domain) {
    LinkResources taken = HAWSER_CHECK(endpoint_->reactor()->service<Spares>().take(
        {endpoint_->id()->verbs, group_domain, endpoint_->settings(), first_buffers_,
         site(Step::create_queues)}));
    spare_buffers_ = std::move(taken.buffers);
    return std::move(taken.qp);
}

Result<> RdmaConnection::on_prepare() {
    const verbs::Traits& device = endpoint_->domain()->traits();
    signal_from_ = device.signal_from;
    least_inline_ = device.least_inline;
    overtakes_reads_ = device.overtakes_reads;
    post_raises_sigpipe_ = device.post_raises_sigpipe;
    traits_ = {.copies_frames_up_to = endpoint_->queue_pair().capacity().max_inline_data,
               .done_means_delivered = device.completion_means_delivery,
               .write_done_means_landed = device.completion_means_delivery,
               .writes_without_peer = true};
    qp_ = endpoint_->qp();
    inline_piece_.lkey = verbs::key_for_empty_transfer;  // which no device looks at
    inline_send_ = {.sg_list = &inline_piece_, .num_sge = 1, .opcode = IBV_WR_SEND};
    for (size_t index = 0; index < largest_loan; ++index) {
        receive_pieces_[index].length = buffer_size_;
        receives_[index] = {lent_buffer_id, index + 1 < largest_loan ? &receives_[index + 1] : nullptr,
                            &receive_pieces_[index], 1};
    }
    endpoint_->set_private_data(HAWSER_CHECK(user_->on_prepare(*this)));
    return {};
}

void RdmaConnection::on_established() {
    set_up_.reset();
    if (!accepting_) {
        connected_ = true;
        user_->on_connected();
    }
}

void RdmaConnection::on_ended(const Error& why) {
    if (connected_ && why == std::errc::connection_reset) {
        user_->on_ended(peer_vanished_error(site(Step::wait)), true);
    } else {
        user_->on_ended(connected_ ? why : with_carrier_advice(why), false);
    }
}

void RdmaConnection::collect() noexcept {
    if (endpoint_) {
        endpoint_->queue_pair().collect_completions();
    }
}

// It uses the end of the chain of requests.
int RdmaConnection::lend(std::span<const Buffer> receive_buffers) noexcept {
    const size_t first = largest_loan - receive_buffers.size();
    ibv_sge* piece = &receive_pieces_[first];
    for (const Buffer& buffer : receive_buffers) {
        piece->addr = reinterpret_cast<uintptr_t>(buffer.data);
        piece++->lkey = buffer.key;
    }
    return ibv_post_recv(qp_, &receives_[first], &refused_receive_);
}

int RdmaConnection::post_copy(Bytes frame) noexcept {
    inline_piece_.addr = reinterpret_cast<uintptr_t>(frame.data());
    inline_piece_.length = static_cast<uint32_t>(frame.size());
    inline_send_.wr_id = posted_++;
    inline_send_.send_flags = IBV_SEND_INLINE;
    if (++unsignalled_ >= most_unsignalled) [[unlikely]] {
        inline_send_.send_flags |= IBV_SEND_SIGNALED;
        unsignalled_ = 0;
    }
    return verbs::post_send(post_raises_sigpipe_, qp_, &inline_send_, &refused_send_);
}

// Only the fields that the opcode uses are filled in.
int RdmaConnection::post(std::span<const WorkRequest> batch) noexcept {
    std::array<ibv_send_wr, largest_batch> requests;
    std::array<ibv_sge, largest_batch> pieces;
    ibv_send_wr* request = requests.data();
    ibv_sge* piece = pieces.data();
    bool prompt = false;
    for (const WorkRequest& work : batch) {
        *piece = {work.local_address, work.size, work.local_key};
        request->wr_id = posted_++;
        request->next = request + 1;
        request->sg_list = piece++;
        request->num_sge = 1;
        request->send_flags = work.size >= signal_from_ ? IBV_SEND_SIGNALED : 0;
        if (work.kind == WorkRequest::Kind::frame) {
            request->opcode = IBV_WR_SEND;
            request->send_flags |= work.size <= traits_.copies_frames_up_to ? IBV_SEND_INLINE : 0;
        } else {
            describe_transfer(work, *request);
        }
        prompt |= work.prompt;
        ++request;
    }
    ibv_send_wr& last = *--request;
    last.next = nullptr;
    unsignalled_ += static_cast<unsigned>(batch.size());
    if (prompt || unsignalled_ >= most_unsignalled) {
        last.send_flags |= IBV_SEND_SIGNALED;
        unsignalled_ = 0;
    }
    return verbs::post_send(post_raises_sigpipe_, qp_, requests.data(), &refused_send_);
}

// A probe is never an empty read, since Soft-RoCE takes a repeated empty read for a bad key.
inline void RdmaConnection::describe_transfer(const WorkRequest& work, ibv_send_wr& request) {
    request.wr.rdma = {work.remote.address, work.remote.key};
    request.send_flags |= work.prompt ? IBV_SEND_SIGNALED : 0;
    if (work.kind == WorkRequest::Kind::write) {
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags |= work.size != 0 && work.size <= least_inline_ ? IBV_SEND_INLINE : 0;
    } else if (work.kind == WorkRequest::Kind::bind) {
        const auto* window =
            reinterpret_cast<const MemoryWindow*>(static_cast<uintptr_t>(work.local_address));
        static_cast<const DeviceWindow*>(window)->describe_binding(request);
    } else {
        request.opcode = IBV_WR_RDMA_READ;
        if (overtakes_reads_) {
            request.send_flags |= IBV_SEND_SIGNALED;
            open_reads_[request_bit(request.wr_id)] = true;
        }
    }
    if (work.raw_key) [[unlikely]] {
        raw_keys_[request_bit(request.wr_id)] = true;
    }
}

void RdmaConnection::on_completion(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
        on_failed_work(completion);
    } else if (completion.wr_id == lent_buffer_id) {
        user_->on_frame(completion.byte_len);
    } else {
        on_sent(completion.wr_id);
    }
}

// A completion implies that earlier requests have completed too. On soft iWARP that doesn't hold for
// earlier reads, so each read is signalled there.
void RdmaConnection::on_sent(uint64_t id) {
    if (id < done_ || id >= posted_) {
        return;
    }
    completed_ = std::max(completed_, id + 1);
    open_reads_[request_bit(id)] = false;
    if (open_reads_.none() && raw_keys_.none()) {
        done_ = completed_;
    }
    for (; done_ < completed_ && !open_reads_[request_bit(done_)]; ++done_) {
        raw_keys_[request_bit(done_)] = false;
    }
    user_->on_done(done_);
}

void RdmaConnection::on_failed_work(const ibv_wc& completion) {
    if (!connected_) {
        return;  // receives flushed by a failed attempt; the endpoint says why, or tries another address
    }
    const bool is_receive = completion.wr_id == lent_buffer_id;
    const Site where = site(is_receive ? Step::receive : Step::send);
    const auto lose = [this](const Error& why) { user_->on_ended(why, true); };
    if (completion.status == IBV_WC_RETRY_EXC_ERR) {
        lose(completion_error(completion, where));
    } else if (const rdma_cm_id* id = endpoint_->id();
               !endpoint_->ending() && verbs::port_is_down(id->verbs, id->port_num)) {
        // Soft-RoCE stops a QP whose packet can't leave, which looks like the peer's going.
        lose(with_local_fault(make_error(std::errc::host_unreachable, where,
                                         "the link broke while this host's port was down")));
    } else if (endpoint_->domain()->traits().is_flush(completion.status)) {
        lose(make_error(std::errc::connection_reset, where,
                        "the connection broke: the peer has ended, or one end used memory that it may not"));
    } else if (is_refusal(completion.status) && (is_receive || !raw_keys_[request_bit(completion.wr_id)])) {
        // A dying process can lose its memory regions before its QP, which then refuses work. Only a key that
        // the program gave can be wrong in itself.
        lose(memory_gone_error(where));
    } else {
        user_->on_ended(completion_error(completion, where), false);
    }
}

}  // namespace hawser::detail
