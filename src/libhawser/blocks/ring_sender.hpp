// The inside of a BlockSender.
#pragma once

#include "libhawser/blocks/ring_target.hpp"

namespace hawser::detail {

class RingSender : public std::enable_shared_from_this<RingSender> {
public:
    static Operation<BlockSender> connect(Loop& loop, std::span<const BlockTarget> receivers,
                                          std::string_view header, const Until& until,
                                          const LinkSettings& settings);

    RingSender(std::shared_ptr<Reactor> reactor, std::string_view header, unsigned max_waiting);
    ~RingSender();

    Callback<void(Result<>)> on_settled;
    void give_up(std::errc why);

    [[nodiscard]] const RingTarget* target(unsigned index) const {
        return index < targets_.size() ? targets_[index].get() : nullptr;
    }

    Result<Region> allocate(size_t size) noexcept;
    Operation<> write(std::optional<unsigned> receiver, ByteView data, const Until& until);
    Operation<> finish(const Until& until);
    Operation<ControlMessage> receive_control(const Until& until);
    Result<> send_control(std::optional<unsigned> receiver, std::string_view key,
                          std::string_view value) noexcept;

private:
    struct WriteState {
        ByteView data;
        uint64_t targets = 0;  // a bit for each
        WriteProgress progress;
    };
    using Write = WaitQueue<void, WriteState>::Waiter;
    using Finish = WaitQueue<>::Waiter;

    Result<> add_target(const BlockTarget& destination, const LinkSettings& settings,
                        Clock::time_point deadline);
    void advance() noexcept;
    void settle();
    [[nodiscard]] uint64_t live_targets() const;
    [[nodiscard]] Error failure_among(uint64_t targets, Step step) const;
    template <class Visit>
    void for_targets(uint64_t targets, Visit&& visit) const;
    void issue(Write& write, uint64_t live);
    void review(Write& write, uint64_t live);
    void interrupt(Write& write, std::errc why);
    void interrupt(Finish& finish, std::errc why);
    void advance_finishing();

    std::shared_ptr<Reactor> reactor_;
    std::string header_;
    unsigned max_waiting_;
    WaitQueue<ControlMessage> controls_;
    WaitQueue<void, WriteState> writes_;
    WaitQueue<> finishes_;
    std::vector<std::unique_ptr<RingTarget>> targets_;
    uint64_t not_known_lost_ = 0;  // the targets that the next write to all is for
    bool finishing_ = false;
    Job job_;
};

}  // namespace hawser::detail
