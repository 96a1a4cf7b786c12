// A carrier on one reliable queue pair. A frame is a send, and a probe is a short read.
#pragma once

#include <bitset>

#include "libhawser/carrier/carrier.hpp"
#include "libhawser/carrier/rdma/spares.hpp"
#include "libhawser/connect/endpoint.hpp"

namespace hawser::detail {

class RdmaConnection final : public CarrierConnection, private EndpointObserver {
public:
    static Result<std::unique_ptr<CarrierConnection>> connect(const std::shared_ptr<Reactor>& reactor,
                                                              std::string_view target,
                                                              const CarrierSettings& settings,
                                                              Clock::time_point deadline, CarrierUser& user);

    explicit RdmaConnection(std::unique_ptr<Endpoint> request = nullptr)
        : CarrierConnection(Carrier::rdma), endpoint_(std::move(request)) {}

    Result<> accept(const CarrierSettings& settings, CarrierUser& user) noexcept override;
    void reject(const HandshakeBytes& why) noexcept override { static_cast<void>(endpoint_->reject(why)); }
    Result<std::unique_ptr<CarrierRequest>> leave_loop() override;
    int post(std::span<const WorkRequest> batch) noexcept override;
    int post_copy(Bytes frame) noexcept override;
    int lend(std::span<const Buffer> receive_buffers) noexcept override;
    void collect() noexcept override;
    void stop() noexcept override;
    void abandon() noexcept override { endpoint_->abandon_path(); }

    [[nodiscard]] Error interruption(std::errc why) const noexcept override {
        return endpoint_->interruption(why);
    }
    [[nodiscard]] std::string_view device_name() const override {
        return ibv_get_device_name(endpoint_->id()->verbs->device);
    }
    [[nodiscard]] Bytes peer_handshake() const override { return endpoint_->peer_data(); }
    [[nodiscard]] Site site(Step step) const override { return endpoint_->site(step); }
    [[nodiscard]] std::shared_ptr<MemoryDomain> domain() const override { return endpoint_->domain(); }
    BufferBlock take_buffers() override { return std::move(spare_buffers_); }

private:
    void begin(Reactor& reactor, const CarrierSettings& settings, CarrierUser& user);
    Result<UnboundQp> supply_qp(const std::shared_ptr<Domain>& group_domain) override;
    Result<> on_prepare() override;
    void on_established() override;
    void on_path_changed() override { user_->on_path_changed(); }
    void on_completion(const ibv_wc& completion) override;
    void on_ended(const Error& why) override;

    inline void describe_transfer(const WorkRequest& work, ibv_send_wr& request);
    void on_sent(uint64_t id);
    void on_failed_work(const ibv_wc& completion);

    bool accepting_ = false;
    bool connected_ = false;
    bool overtakes_reads_ = false;
    bool post_raises_sigpipe_ = false;
    uint32_t buffer_size_ = 0;
    uint32_t signal_from_ = 0;
    uint32_t least_inline_ = 0;
    unsigned unsignalled_ = 0;

    // Requests are numbered from 0, and those in the queue have the bit of their number modulo 128.
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    uint64_t done_ = 0;
    std::bitset<128> open_reads_;  // only where later requests can overtake them
    std::bitset<128> raw_keys_;

    // Filled in once, as far as they can be.
    ibv_qp* qp_ = nullptr;
    ibv_send_wr inline_send_{};
    ibv_sge inline_piece_{};
    std::array<ibv_recv_wr, largest_loan> receives_{};
    std::array<ibv_sge, largest_loan> receive_pieces_{};

    ibv_send_wr* refused_send_ = nullptr;
    ibv_recv_wr* refused_receive_ = nullptr;

    BufferBlock::Shape first_buffers_;
    std::unique_ptr<Endpoint> endpoint_;

    // These two need the loop and the device, which the endpoint keeps.
    std::optional<Spares::SetUp> set_up_;
    BufferBlock spare_buffers_;
};

// Where the cause is that this host has no usable RDMA, this adds that TCP is a way out.
Error with_carrier_advice(const Error& error) noexcept;

}  // namespace hawser::detail
