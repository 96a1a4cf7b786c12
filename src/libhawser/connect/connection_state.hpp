// The inside of a Connection: the operations that wait on one Endpoint.
#pragma once

#include <any>

#include <hawser/connection.hpp>

#include "libhawser/connect/endpoint.hpp"
#include "libhawser/loop/wait_queue.hpp"

namespace hawser::detail {

class ConnectionState final : public std::enable_shared_from_this<ConnectionState>, private EndpointObserver {
public:
    static Operation<Connection> connect(const std::shared_ptr<Reactor>& reactor, std::string_view target,
                                         const ConnectSettings& settings, const Until& until);

    // Takes the request only if it succeeds.
    static Result<std::shared_ptr<ConnectionState>> prepare(std::unique_ptr<Endpoint>& request,
                                                            const ConnectSettings& settings) noexcept;

    explicit ConnectionState(std::shared_ptr<Reactor> reactor);

    Operation<> accept(const Until& until);
    Operation<Connection> accept_and_hand_over(const Until& until);

    Operation<> transmit(Step step, Slice local, RemoteMemory remote,
                         const Until& until);  // send, read or write
    Operation<size_t> receive(Slice into, const Until& until);
    Operation<ibv_wc> next_completion(const Until& until);
    Operation<> closed(const Until& until);
    Operation<> close(const Until& until);

    [[nodiscard]] bool is_open() const { return endpoint_->established() && !failure_; }
    [[nodiscard]] const Endpoint& endpoint() const { return *endpoint_; }
    [[nodiscard]] std::any& user_data() { return user_data_; }

private:
    struct Transmission {
        Promise<> promise;
        Step step = Step::send;
        bool completed = false;  // by the device; it may still wait for an earlier one
        bool failed = false;
    };

    Result<> on_prepare() override;
    void on_established() override;
    void on_path_changed() override;
    void on_completion(const ibv_wc& completion) override;
    void on_ended(const Error& why) override;

    Operation<Connection> hand_over_when_established(Step step, const Until& until);
    [[nodiscard]] Result<> check_length(Step step, size_t size) const;
    [[nodiscard]] Result<> check_can_post(Step step, const Slice& slice, const Until& until) const;
    void on_probe_completion(const ibv_wc& completion);
    void on_own_completion(const ibv_wc& completion);
    void on_transmitted(Transmission& transmission, const ibv_wc& completion);
    Transmission take_oldest_transmission();
    void on_received(const ibv_wc& completion);
    Error note_failure(const ibv_wc& completion, Step step);
    Error abandon(std::errc why, Step step);
    void disconnect_if_drained();
    Error abandon_close(std::errc why);
    void fail_transfers(const Error& why);
    void settle(const Error& why);
    void settle_soon(const Error& why);
    [[nodiscard]] Error closed_here() const;
    [[nodiscard]] Error post_error(int code, Step step) const;
    [[nodiscard]] Result<> outcome(Step step) const;

    std::shared_ptr<Reactor> reactor_;
    std::any user_data_;                     // may own memory that the QP uses, so it goes last
    std::shared_ptr<ConnectionState> self_;  // until a Connection takes over
    Promise<Connection> handed_over_;
    Promise<> accepted_;
    RingBuffer<Transmission> transmissions_;
    uint64_t transmissions_taken_ = 0;
    RingBuffer<Promise<size_t>> receives_;
    WaitQueue<ibv_wc> completions_;  // of the program's own work requests
    WaitQueue<> closed_waiters_;
    WaitQueue<> close_waiters_;
    std::optional<Error> failure_;         // why nothing more can be posted
    mutable size_t longest_transfer_ = 0;  // until the port has been asked
    bool closing_ = false;
    bool probing_ = false;
    bool probe_again_ = false;
    bool lost_transmission_ = false;
    bool settled_ = false;
    Job settle_job_;
    std::unique_ptr<Endpoint> endpoint_;
};

}  // namespace hawser::detail
