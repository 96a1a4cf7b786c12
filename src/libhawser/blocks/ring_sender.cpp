#include "libhawser/blocks/ring_sender.hpp"

#include <bit>

namespace hawser::detail {
namespace {

const char* fault_in_sender(std::span<const BlockTarget> receivers, std::string_view header) {
    if (receivers.empty() || receivers.size() > most_block_peers) {
        return "a sender has 1 to 64 receivers";
    }
    if (header.size() > longest_header) {
        return "a header has at most 65536 bytes";
    }
    for (const BlockTarget& receiver : receivers) {
        if (!stripes_allowed({receiver.stride.offset, receiver.stride.chunk, receiver.stride.gap})) {
            return "a stride with a gap needs a chunk, and none of its numbers may pass 2^48";
        }
    }
    return nullptr;
}

constexpr uint64_t bit_for(size_t index) {
    return uint64_t{1} << index;
}

}  // namespace

Operation<BlockSender> RingSender::connect(Loop& loop, std::span<const BlockTarget> receivers,
                                           std::string_view header, const Until& until,
                                           const LinkSettings& settings) {
    using Made = Result<std::shared_ptr<RingSender>>;
    return start_handle<BlockSender>(
        loop, Step::connect, until, [&](const std::shared_ptr<Reactor>& reactor) -> Made {
            HAWSER_CHECK(check_settings(settings, Step::connect));
            if (const char* fault = fault_in_sender(receivers, header)) {
                return make_error(std::errc::invalid_argument, {Step::connect}, fault);
            }
            auto sender = std::make_shared<RingSender>(reactor, header, settings.max_waiting);
            for (const BlockTarget& receiver : receivers) {
                HAWSER_CHECK(sender->add_target(receiver, settings, until.deadline()));
            }
            return sender;
        });
}

RingSender::RingSender(std::shared_ptr<Reactor> reactor, std::string_view header, unsigned max_waiting)
    : reactor_(std::move(reactor)),
      header_(header),
      max_waiting_(max_waiting),
      controls_(*reactor_, Step::receive),
      writes_(*reactor_, Step::write, [this](Write& write, std::errc why) { interrupt(write, why); }),
      finishes_(*reactor_, Step::close, [this](Finish& finish, std::errc why) { interrupt(finish, why); }),
      job_(*reactor_, [this] {
          const std::shared_ptr<RingSender> keep = shared_from_this();
          advance();
      }) {}

RingSender::~RingSender() {
    for (const std::unique_ptr<RingTarget>& target : targets_) {
        target->channel().drop();
        target->reap();
    }
    writes_.for_each([this](Write& write) { review(write, 0); });
}

Result<> RingSender::add_target(const BlockTarget& destination, const LinkSettings& settings,
                                Clock::time_point deadline) {
    not_known_lost_ |= bit_for(targets_.size());
    RingTarget& added =
        *targets_.emplace_back(std::make_unique<RingTarget>(reactor_, settings, destination.stride));
    added.channel().on_progress = [this] { job_.schedule(); };
    added.channel().on_settled = [this, &added](const Result<>& outcome) {
        if (outcome) {
            added.channel().tell(note::Hello{added.stripes(), header_});
        }
    };
    return added.link().connect(destination.address, deadline);
}

template <class Visit>
void RingSender::for_targets(uint64_t targets, Visit&& visit) const {
    for (; targets != 0; targets &= targets - 1) {
        visit(*targets_[std::countr_zero(targets)]);
    }
}

uint64_t RingSender::live_targets() const {
    uint64_t live = 0;
    for (size_t index = 0; index < targets_.size(); ++index) {
        live |= targets_[index]->link().ended() ? 0 : bit_for(index);
    }
    return live;
}

Error RingSender::failure_among(uint64_t targets, Step step) const {
    return targets_[targets != 0 ? std::countr_zero(targets) : 0]->failure(step);
}

void RingSender::give_up(std::errc why) {
    const std::shared_ptr<RingSender> keep = shared_from_this();
    const auto awaited =
        std::find_if(targets_.begin(), targets_.end(), [](const auto& one) { return !one->welcomed(); });
    (awaited != targets_.end() ? *awaited : targets_.front())->link().give_up(why);
    settle();
}

void RingSender::settle() {
    for (const std::unique_ptr<RingTarget>& one : targets_) {
        if (one->link().ended()) {
            std::exchange(on_settled, {})(one->failure(one->link().failure().step()));
            return;
        }
    }
    if (std::all_of(targets_.begin(), targets_.end(), [](const auto& one) { return one->welcomed(); })) {
        std::exchange(on_settled, {})(Result<>{});
    }
}

void RingSender::advance() noexcept {
    for (unsigned index = 0; index < targets_.size(); ++index) {
        RingTarget& one = *targets_[index];
        if (one.link().came_up()) {
            one.channel().read_notes(&controls_, index,
                                     [&one](const Note& received) { return one.on_note(received); });
            one.reap();
        }
    }
    if (on_settled) {
        settle();
        return;
    }
    // A write that waits holds up later ones only to the receivers that it is for.
    const uint64_t live = live_targets();
    uint64_t taken = 0;
    writes_.for_each([&](Write& write) {
        if ((write.targets & live & taken) == 0) {
            issue(write, live);
        }
        taken |= write.progress.issued < write.data.size() ? write.targets : 0;
        review(write, live);
    });
    advance_finishing();
    if (live_targets() == 0) {
        const Result<> first = targets_.front()->outcome();
        controls_.close(
            first ? make_error(std::errc::no_message_available, {Step::receive}, "the sender has finished")
                  : with_step(first.error(), Step::receive));
    }
}

// All its receivers get the same bytes at the same time, so that one count says how far it has come.
void RingSender::issue(Write& write, uint64_t live) {
    const uint64_t targets = write.targets & live;
    while (targets != 0 && !write.overdue) {
        size_t size = write.data.size() - write.progress.issued;
        for_targets(targets, [&](RingTarget& one) {
            try {
                one.reserve_piece();
                size = std::min(size, one.room());
            } catch (const std::bad_alloc&) {
                one.link().end(Error{std::errc::not_enough_memory, Step::write}, Goodbye::resources);
                size = 0;
            }
        });
        if (size == 0) {
            return;
        }
        for_targets(targets, [&](RingTarget& one) {
            one.write(write.data.subspan(write.progress.issued, size), write.progress);
        });
        write.progress.issued += size;
    }
}

void RingSender::review(Write& write, uint64_t live) {
    const bool all_issued = write.progress.issued == write.data.size();
    const uint64_t lost = write.targets & ~live;
    if (write.progress.pieces_out > 0 || !(all_issued || write.overdue || lost == write.targets)) {
        return;
    }
    if (lost == 0 && all_issued && write.targets != 0) {
        writes_.finish(write, Result<>{});
        return;
    }
    const bool by_loss = all_issued || lost == write.targets;
    not_known_lost_ &= by_loss ? ~lost : UINT64_MAX;
    const Error why =
        by_loss ? failure_among(lost, Step::write) : interruption_error(std::errc::timed_out, {Step::write});
    writes_.finish(write, with_transferred(why, write.progress.landed));
}

void RingSender::interrupt(Write& write, std::errc why) {
    if (why == std::errc::timed_out && write.allow_grace()) {
        job_.schedule();
        return;
    }
    for_targets(write.targets, [&](RingTarget& one) {
        one.reap();
        if (one.has_piece_of(write.progress)) {
            one.link().break_for_interruption(Step::write);
            one.reap();
        }
    });
    writes_.finish(write, with_transferred(interruption_error(why, {Step::write}), write.progress.landed));
    job_.schedule();
}

Operation<> RingSender::write(std::optional<unsigned> receiver, ByteView data, const Until& until) {
    return start_operation<void>(*reactor_, Step::write, [&](Promise<>& promise) -> Result<> {
        if (receiver && *receiver >= targets_.size()) {
            return make_error(std::errc::invalid_argument, {Step::write}, "there is no such receiver");
        }
        if (finishing_) {
            return make_error(std::errc::broken_pipe, {Step::write}, "the sender has finished");
        }
        if (until.stop_token().stop_requested()) {
            return interruption_error(std::errc::operation_canceled, {Step::write});
        }
        if (writes_.size() >= max_waiting_) {
            return format_error(std::errc::no_buffer_space, {Step::write},
                                "wait for them, or raise max_waiting", "%zu writes are under way already",
                                writes_.size());
        }
        Write& write = writes_.push(promise, until);
        write.data = data;
        write.targets = receiver ? bit_for(*receiver) : not_known_lost_;
        write.progress = {};
        advance();
        return {};
    });
}

Operation<> RingSender::finish(const Until& until) {
    return start_operation<void>(*reactor_, Step::close, [&](Promise<>& promise) -> Result<> {
        finishes_.push(promise, until);
        finishing_ = true;
        advance();
        return {};
    });
}

void RingSender::advance_finishing() {
    if (!finishing_ || !writes_.empty()) {
        return;
    }
    for_targets(live_targets(), [](RingTarget& one) { one.finish(); });
    if (live_targets() != 0) {
        return;
    }
    const auto failed =
        std::find_if(targets_.begin(), targets_.end(), [](const auto& one) { return !one->outcome(); });
    finishes_.finish_all(failed != targets_.end() ? (*failed)->outcome() : Result<>{});
}

void RingSender::interrupt(Finish& finish, std::errc why) {
    const Error error =
        make_error(why, {Step::close}, "the sender was closed before all that it wrote was confirmed");
    for_targets(live_targets(), [&](RingTarget& one) { one.link().end(error, Goodbye::dropped); });
    finishes_.finish(finish, error);
}

Result<Region> RingSender::allocate(size_t size) noexcept {
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Region> {
        std::vector<std::shared_ptr<RegionTable>> tables;
        for_targets(live_targets(), [&](RingTarget& one) { tables.push_back(one.link().regions()); });
        if (tables.empty()) {
            return failure_among(0, Step::register_memory);
        }
        return RegionState::allocate(tables, size, RemoteAccess::none);
    });
}

Operation<ControlMessage> RingSender::receive_control(const Until& until) {
    job_.schedule();
    return controls_.wait(until);
}

Result<> RingSender::send_control(std::optional<unsigned> receiver, std::string_view key,
                                  std::string_view value) noexcept {
    if (receiver && *receiver >= targets_.size()) {
        return make_error(std::errc::invalid_argument, {Step::send}, "there is no such receiver");
    }
    const uint64_t targets = receiver ? bit_for(*receiver) : live_targets();
    Result<> outcome = targets != 0 ? Result<>{} : failure_among(0, Step::send);
    for_targets(targets, [&](RingTarget& one) {
        const Result<> sent = one.channel().send_control(key, value);
        outcome = outcome ? sent : outcome;
    });
    return outcome;
}

}  // namespace hawser::detail
