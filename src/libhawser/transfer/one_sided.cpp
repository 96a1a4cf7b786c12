#include "libhawser/transfer/one_sided.hpp"

namespace hawser::detail {
namespace {

constexpr size_t most_runs_kept = 1024;  // by an idle waiter, for its next batch

Step step_of(WorkRequest::Kind kind) {
    return kind == WorkRequest::Kind::read ? Step::read : Step::write;
}

Error withdrawn_error(const Site& site) {
    return make_error(std::errc::bad_address, site,
                      "the peer has withdrawn this region, or it was offered on another link");
}

}  // namespace

OneSided::OneSided(Link& link, NoteSender& notes)
    : link_(link),
      notes_(notes),
      offers_(link),
      moves_(link.reactor(), Step::write, [this](Move& move, std::errc why) { interrupt(move, why); }) {}

template <class Describe>
Operation<> OneSided::start(Kind kind, const Until& until, Describe describe) {
    const Step step = step_of(kind);
    return start_operation<void>(link_.reactor(), step, [&](Promise<>& promise) -> Result<> {
        link_.end_if_inherited();
        if (link_.ended()) {
            return link_.failure(step);
        }
        if (link_.closing()) {
            return make_error(std::errc::broken_pipe, link_.site(step), "the link is being closed");
        }
        if (until.stop_token().stop_requested()) {
            return interruption_error(std::errc::operation_canceled, link_.site(step));
        }
        if (moves_.size() >= link_.settings().max_waiting) {
            return format_error(std::errc::no_buffer_space, link_.site(step),
                                "wait for them, or raise max_waiting",
                                "%zu reads and writes are under way already", moves_.size());
        }
        Move& move = moves_.spare();
        move.runs.clear();
        move.entries = 0;
        Transfer::Plan plan = HAWSER_CHECK(describe(move));
        plan.kind = kind;
        plan.must_land = true;
        move.number = started_++;
        move.interruption.reset();
        moves_.push(promise, until);
        link_.start_transfer(move.transfer, plan);
        if (&move == moves_.front()) {
            review(move);
        }
        return {};
    });
}

Result<> OneSided::check_access(Kind kind, const RemoteRegion& remote, const PeerOffer* offer) const {
    const Step step = step_of(kind);
    const RemoteAccess needed = kind == Kind::read ? RemoteAccess::read : RemoteAccess::write;
    const bool stands = offer != nullptr && offers_.stands(*offer);
    if (!allows(remote.access, needed) || (stands && !allows(offer->region.access, needed))) {
        return format_error(std::errc::permission_denied, link_.site(step), {},
                            "the peer has not offered this region to %s", to_string(step));
    }
    return stands ? Result<>{} : withdrawn_error(link_.site(step));
}

Operation<> OneSided::move(Kind kind, ByteSpan local, RemoteMemory raw, const Until& until) {
    return start(kind, until, [&](Move& move) -> Result<Transfer::Plan> {
        move.offer =
            offers_.find({raw, local.size(), kind == Kind::read ? RemoteAccess::read : RemoteAccess::write});
        return Transfer::Plan{.local = local, .remote = raw, .raw_key = true};
    });
}

Operation<> OneSided::move(Kind kind, ByteSpan local, const RemoteRegion& remote, uint64_t offset,
                           const Until& until) {
    return move_within(kind, local, remote, offers_.find(remote), offset, until);
}

Operation<> OneSided::move(Kind kind, ByteSpan local, const RemoteHandle& remote, uint64_t offset,
                           const Until& until) {
    const std::shared_ptr<const PeerOffer>& offer = Access::state(remote);
    return move_within(kind, local, offer ? offer->region : RemoteRegion{}, offer, offset, until);
}

Operation<> OneSided::move_within(Kind kind, ByteSpan local, const RemoteRegion& remote,
                                  std::shared_ptr<const PeerOffer> offer, uint64_t offset,
                                  const Until& until) {
    return start(kind, until, [&](Move& move) -> Result<Transfer::Plan> {
        HAWSER_CHECK(check_access(kind, remote, offer.get()));
        if (offset > remote.size || local.size() > remote.size - offset) {
            return format_error(std::errc::result_out_of_range, link_.site(step_of(kind)), {},
                                "%zu bytes at offset %llu don't fit a region of %llu", local.size(),
                                static_cast<unsigned long long>(offset),
                                static_cast<unsigned long long>(remote.size));
        }
        move.offer = std::move(offer);
        return Transfer::Plan{.local = local, .remote = remote.start, .stripes = {offset}};
    });
}

Operation<> OneSided::move_pages(Kind kind, ByteSpan local, const RemoteHandle& remote, const PageList& list,
                                 Bytes note, const Until& until) {
    return start(kind, until, [&](Move& move) -> Result<Transfer::Plan> {
        const std::shared_ptr<const PeerOffer>& offer = Access::state(remote);
        const Site site = link_.site(step_of(kind));
        HAWSER_CHECK(check_access(kind, offer ? offer->region : RemoteRegion{}, offer.get()));
        if (note.size() > longest_batch_note) {
            return format_error(std::errc::message_size, site, {},
                                "a batch's note has at most %zu bytes, and this one has %zu",
                                longest_batch_note, note.size());
        }
        const RunTotals totals =
            HAWSER_CHECK(make_runs(list, local.size(), offer->region.size, site, move.runs));
        std::vector<std::byte> copy{note.begin(), note.end()};
        if (!note.empty()) {
            HAWSER_CHECK(notes_.expect_note(note.size()));
        }
        move.note = std::move(copy);
        move.offer = offer;
        move.entries = totals.entries;
        return Transfer::Plan{
            .local = local.subspan(totals.local_start, totals.local_end - totals.local_start),
            .remote = offer->region.start,
            .runs = {move.runs, local.data(), totals.bytes}};
    });
}

// Finishes it if the carrier is done with it, and with its note.
bool OneSided::review(Move& move) {
    if (!move.transfer.finished()) {
        return false;
    }
    if (move.transfer.whole() && !move.note.empty() && !move.sending_note && !move.interruption) {
        move.sending_note = notes_.send_note(move.note);
    }
    if (move.sending_note && !move.sending_note->ready()) {
        return false;
    }
    const Result<> noted = move.sending_note ? take_result(*move.sending_note) : Result<>{};
    if (move.transfer.whole() && (move.sending_note ? noted.has_value() : move.note.empty())) {
        finish(move, {});
        return true;
    }
    if (!noted && noted.error().transferred() != 0 && !link_.ended()) {
        link_.break_for_interruption(Step::send);  // or the stream would go on after half a note
    }
    const Error error = noted || move.interruption ? failure_of(move) : noted.error();
    const size_t entries = std::min(entries_within(move.runs, move.transfer.done), move.entries);
    finish(move,
           with_transferred(entries != 0 ? with_entries_done(error, entries) : error, move.transfer.done));
    return true;
}

Error OneSided::failure_of(const Move& move) const {
    const Step step = step_of(move.transfer.plan.kind);
    if (move.transfer.error) {
        return *move.transfer.error;
    }
    if (move.interruption) {
        return interruption_error(*move.interruption, link_.site(step));
    }
    return link_.ended() ? link_.failure(step) : withdrawn_error(link_.site(step));
}

void OneSided::finish(Move& move, const Result<>& outcome) {
    if (!move.note.empty() && !move.sending_note) {
        notes_.give_up_note();
    }
    move.sending_note.reset();
    move.note.clear();
    move.offer.reset();
    if (move.runs.capacity() > most_runs_kept) {
        move.runs = std::vector<Run>{};
    }
    moves_.finish(move, outcome);
}

// What the carrier has begun gets a while to finish, so that the link survives. Operation::cancel() can't
// wait.
void OneSided::interrupt(Move& move, std::errc why) {
    move.interruption = move.interruption.value_or(why);
    move.transfer.stop();
    if (move.transfer.busy()) {
        if (move.allow_grace()) {
            return;
        }
        link_.break_for_interruption(step_of(move.transfer.plan.kind));
    }
    if (move.sending_note && !move.sending_note->ready()) {
        if (move.allow_grace()) {
            return;
        }
        move.sending_note->cancel();
    }
    review(move);
    link_.look_soon();
}

void OneSided::advance() {
    if (offers_.take_withdrawals() || offers_.owes_answer()) {
        bool in_use = false;
        moves_.for_each([&](Move& move) {
            if (is_withdrawn(move)) {
                move.transfer.stop();
                in_use |= move.transfer.busy();
            }
        });
        if (offers_.owes_answer() && !in_use) {
            offers_.answer();
        }
    }
    while (!moves_.empty() && review(*moves_.front())) {
    }
    offers_.advance();
}

}  // namespace hawser::detail
