// One reliable connection that carries records under credit flow control.
//
// link_setup.cpp shakes hands, link.cpp moves the traffic, and link_end.cpp watches the peer and ends it.
#pragma once

#include "libhawser/connect/endpoint.hpp"
#include "libhawser/link/inbox.hpp"
#include "libhawser/link/outbox.hpp"
#include "libhawser/link/record_order.hpp"
#include "libhawser/link/transfers.hpp"

namespace hawser::detail {

class LinkUser {
public:
    // Something has changed: the state, the inbox, room in the outbox or a transfer. It comes from a
    // job, once for many completions, and may destroy the link.
    virtual void on_link_progress() = 0;

    // An offer or a withdrawal, as it arrives. May throw bad_alloc.
    virtual Violation on_control_record(const Record& record) = 0;

protected:
    ~LinkUser() = default;
};

class Link final : private EndpointObserver {
public:
    enum class Ending { none, closed_here, closed_by_peer, dropped_by_peer, broken };
    static constexpr size_t most_control_waiting = 4096;

    Link(std::shared_ptr<Reactor> reactor, LinkKind kind, LinkSettings settings, LinkUser& user);
    ~Link();

    // Setting up. A request that can't be accepted is rejected with the reason.
    Result<> connect(std::string_view target, Clock::time_point deadline) noexcept;
    Result<> accept(std::unique_ptr<Endpoint> request) noexcept;
    void give_up(std::errc why) noexcept;

    [[nodiscard]] Reactor& reactor() const { return *reactor_; }
    [[nodiscard]] const LinkSettings& settings() const { return settings_; }
    [[nodiscard]] const Handshake& peer() const { return peer_; }
    [[nodiscard]] Site site(Step step) const { return {step, local_address_, peer_address_}; }
    [[nodiscard]] bool came_up() const { return came_up_; }
    [[nodiscard]] bool ended() const { return ending_ != Ending::none; }
    [[nodiscard]] LinkStats stats() const;

    // Sending: write to the outbox, then push().
    [[nodiscard]] Outbox& outbox() { return outbox_; }
    bool write(const SmallRecord& record, bool matters = true);
    void push();
    void send_control(const SmallRecord& record) noexcept;
    void start_transfer(Transfer& transfer, const Transfer::Plan& plan);
    void pump();  // posts all that can go, a held frame too

    // Receiving: read from the inbox, then return_credits().
    [[nodiscard]] Inbox& inbox() { return inbox_; }
    [[nodiscard]] bool has_unread() const { return !inbox_.empty(); }
    void return_credits();

    // Direct writes by the peer. Memory may be granted only while the inbox is empty; the next
    // record then says how much has been written to it.
    [[nodiscard]] bool peer_wants_to_write() const { return want_.has_value(); }
    void grant(ByteSpan into);
    void decline();
    [[nodiscard]] bool granting() const { return landing_.size != 0; }

    // Direct writes by this end.
    [[nodiscard]] bool may_write_directly() const { return (peer_.features & feature_direct_writes) != 0; }
    bool ask_to_write(uint32_t size);
    std::optional<Grant> take_grant() { return std::exchange(grant_, std::nullopt); }

    // Both are null before the link is up and after its end.
    [[nodiscard]] const std::shared_ptr<RegionTable>& regions() const { return regions_; }
    [[nodiscard]] const std::shared_ptr<LinkMemory>& memory() const { return memory_; }

    // Has the loop look at the device and then call on_link_progress().
    void look_soon();

    uint64_t request_probe();  // one that starts after now
    [[nodiscard]] bool probe_answered(uint64_t ticket) const { return probes_answered_ >= ticket; }

    // Ending. After end() the device touches no memory, and the inbox can still be read.
    void close();
    void end(const Error& why, std::optional<Goodbye> tell_peer = {}, Ending how = Ending::broken) noexcept;
    void end_if_inherited() noexcept;  // a forked child lacks the buffers, so this comes before their use
    void break_for_interruption(Step step) noexcept;
    void break_for_violation(Violation violation) noexcept;
    [[nodiscard]] bool closing() const { return closing_ != Closing::no; }
    [[nodiscard]] Ending ending() const { return ending_; }
    [[nodiscard]] bool closed_cleanly() const {
        return ending_ == Ending::closed_here || ending_ == Ending::closed_by_peer;
    }
    [[nodiscard]] Error failure(Step step) const { return with_step(*failure_, step); }
    [[nodiscard]] const Error& failure() const { return *failure_; }
    [[nodiscard]] bool delivered() const { return outbox_.delivered(); }

private:
    enum class Closing { no, draining, confirming, leaving };

    Result<> on_prepare() override;
    void on_established() override;
    void on_path_changed() override;
    void on_completion(const ibv_wc& completion) override;
    void on_ended(const Error& why) override;

    [[nodiscard]] ConnectSettings endpoint_settings() const;
    void agree_terms();
    void come_up();
    void note_addresses();
    [[nodiscard]] Error explain_refusal(const Error& why) const;

    void answer_want(const Grant& answer);
    void progress();
    void check_posts(int error);
    void on_frame(size_t size);
    Violation take_data(ByteView records);
    Violation take_control(ByteView records);
    void on_sent(uint64_t id);
    void post_probe(SendQueue::Batch& batch);

    void watch_peer();
    void shrink_if_idle();
    void advance_closing();
    void on_goodbye(Goodbye reason);
    void on_failed_work(const ibv_wc& completion);
    void lose(const Error& why);
    void end_closed();

    std::shared_ptr<Reactor> reactor_;
    LinkKind kind_;
    LinkSettings settings_;
    LinkUser& user_;
    Handshake peer_;
    Address local_address_;
    Address peer_address_;
    bool accepting_ = false;
    bool agreed_ = false;
    bool came_up_ = false;
    verbs::Traits traits_;

    std::shared_ptr<LinkMemory> memory_;
    std::shared_ptr<RegionTable> regions_;
    std::unique_ptr<Endpoint> endpoint_;
    Window window_;
    RecordOrder record_order_;
    SendQueue queue_;
    Outbox outbox_{window_, queue_};
    Inbox inbox_{window_};
    Transfers transfers_;
    int post_error_ = 0;
    uint64_t frames_received_ = 0;

    std::optional<Want> want_;  // the peer's, not yet answered
    Pin landing_;               // where the peer may write now
    uint32_t want_serial_ = 0;
    std::optional<Grant> grant_;

    uint64_t probes_wanted_ = 0;
    uint64_t probes_posted_ = 0;
    uint64_t probes_answered_ = 0;
    bool probe_overdue_ = false;  // the next may go before the last is answered
    bool watching_ = false;
    bool heard_ = false;
    unsigned silent_periods_ = 0;
    bool received_lately_ = false;
    uint64_t sent_before_ = 0;

    Closing closing_ = Closing::no;
    uint64_t closing_probe_ = 0;
    Ending ending_ = Ending::none;
    std::optional<Error> failure_;

    Job progress_job_;
    Job flush_job_;
    Timer watch_timer_;
    Timer shrink_timer_;
};

}  // namespace hawser::detail
