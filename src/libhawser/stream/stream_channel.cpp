#include "libhawser/stream/stream_channel.hpp"

#include <sys/eventfd.h>

namespace hawser::detail {
namespace {

// How long a peer that wants to write directly waits for a receive, before it is told to copy.
constexpr std::chrono::milliseconds stream_lull{2};

// A receive with less time than this isn't lent to the peer, as that can only be undone by breaking the link.
constexpr std::chrono::milliseconds least_time_to_lend{250};

}  // namespace

StreamChannel::StreamChannel(const std::shared_ptr<Reactor>& reactor, const LinkSettings& settings)
    : Channel(reactor, LinkKind::stream, settings),
      receives_(*reactor, Step::receive,
                [this](Receive& receive, std::errc why) { interrupt(receive, why); }),
      lull_timer_(*reactor, [this] { on_lull(); }) {}

// Takes one record, or what fits of it. A direct write has put its bytes at `into` already.
size_t StreamChannel::read_some(ByteSpan into) {
    const Record record = link_.next_record();
    if (record.type == RecordType::bytes) {
        const size_t size = std::min(into.size(), record.body.size());
        FieldWriter{into.data()}.put(record.body.first(size));
        link_.consume(size);
        return size;
    }
    shut_down_by_peer_ = record.type == RecordType::end;
    const size_t size = record.number();
    link_.pop_record();
    return size;
}

bool StreamChannel::at_end() const {
    return shut_down_by_peer_ || link_.ending() == Link::Ending::closed_by_peer;
}

bool StreamChannel::readable() const {
    return receives_.empty() && (link_.has_record() || at_end() || link_.ended());
}

Operation<size_t> StreamChannel::receive(std::span<const ByteSpan> pieces, bool fill, const Until& until) {
    return start_operation<size_t>(link_.reactor(), Step::receive, [&](Promise<size_t>& promise) -> Result<> {
        Receive& receive = receives_.spare();
        receive.pieces.assign(pieces);
        receive.fill = fill;
        receive.deadline = until.stop_token().stop_requested() ? Clock::time_point{} : until.deadline();
        receives_.push(promise, until);
        serve_receives();
        return {};
    });
}

void StreamChannel::serve_receives() {
    while (!receives_.empty() && serve(*receives_.front())) {
        served_lately_ = true;
    }
    link_.return_credits();
    if (!link_.peer_wants_to_write() || !receives_.empty()) {
        lull_timer_.cancel();
    } else if (!lull_timer_.is_set()) {
        lull_timer_.set_after(stream_lull);
    }
    show_readable();
}

// A program whose receive has just finished may not have had its turn to start the next.
void StreamChannel::on_lull() {
    if (std::exchange(served_lately_, false)) {
        lull_timer_.set_after(stream_lull);
    } else {
        link_.decline();
    }
}

// Returns whether it has finished.
bool StreamChannel::serve(Receive& receive) {
    link_.end_if_inherited();
    Pieces<ByteSpan>& pieces = receive.pieces;
    while (pieces.left() > 0 && link_.has_record()) {
        pieces.consume(read_some(pieces.front()));
    }
    const auto give_up = [&](const Error& why) {
        receives_.finish(receive, with_transferred(why, pieces.done()));
    };
    if (pieces.left() == 0 || (!receive.fill && (pieces.done() > 0 || at_end()))) {
        receives_.finish(receive, pieces.done());
    } else if (at_end()) {
        give_up(format_error(std::errc::no_message_available, link_.site(Step::receive), {},
                             "the stream ended after %zu of %zu bytes", pieces.done(),
                             pieces.done() + pieces.left()));
    } else if (link_.ended()) {
        give_up(link_.failure(Step::receive));
    } else if (receive.overdue && !link_.granting()) {
        give_up(interruption_error(std::errc::timed_out, link_.site(Step::receive)));
    } else {
        answer_want(receive);
        return false;
    }
    return true;
}

void StreamChannel::answer_want(const Receive& receive) {
    if (!link_.peer_wants_to_write()) {
        return;
    }
    const ByteSpan room = receive.pieces.front();
    if (room.size() >= link_.settings().direct_threshold &&
        receive.deadline > Clock::now() + least_time_to_lend) {
        link_.grant(room);
    } else {
        link_.decline();
    }
}

void StreamChannel::interrupt(Receive& receive, std::errc why) {
    if (&receive == receives_.front()) {
        receive.deadline = {};
        if (serve(receive)) {
            serve_receives();
            return;
        }
        if (link_.granting() && why == std::errc::timed_out && receive.allow_grace()) {
            return;
        }
        if (link_.granting()) {
            link_.break_for_interruption(Step::receive);
        }
    }
    const Error error = interruption_error(why, link_.site(Step::receive));
    receives_.finish(receive, with_transferred(error, receive.pieces.done()));
    serve_receives();
}

bool StreamChannel::on_plain_data() {
    serve_receives();
    return true;
}

void StreamChannel::advance() {
    serve_receives();
}

bool StreamChannel::has_data() {
    link_.end_if_inherited();
    if (!readable()) {
        link_.reactor().advance();
        if (receives_.empty()) {
            link_.decline();
        }
        return readable();
    }
    return true;
}

Result<size_t> StreamChannel::try_receive(ByteSpan into) {
    if (!has_data()) {
        return Error{std::errc::operation_would_block, Step::receive};
    }
    size_t done = 0;
    while (done < into.size() && link_.has_record()) {
        done += read_some(into.subspan(done));
    }
    link_.decline();
    serve_receives();
    if (done == 0 && !into.empty() && !at_end()) {
        return link_.failure(Step::receive);
    }
    return done;
}

Result<size_t> StreamChannel::try_send(Bytes data) {
    size_t done = HAWSER_CHECK(writer_.send_what_fits(data));
    if (done < data.size() || link_.has_unsent_frames()) {
        link_.reactor().advance();
        done = done > 0 ? done : HAWSER_CHECK(writer_.send_what_fits(data));
    }
    if (done == 0 && !data.empty()) {
        return Error{std::errc::operation_would_block, Step::send};
    }
    return done;
}

Result<int> StreamChannel::fd() {
    if (!poll_fd_) {
        base::Fd both{epoll_create1(EPOLL_CLOEXEC)};
        base::Fd flag{both ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1};
        epoll_event input{.events = EPOLLIN};
        if (!flag || epoll_ctl(both.get(), EPOLL_CTL_ADD, flag.get(), &input) != 0 ||
            epoll_ctl(both.get(), EPOLL_CTL_ADD, link_.reactor().fd(false), &input) != 0) {
            return call_error(errno, link_.site(Step::set_up));
        }
        poll_fd_ = std::move(both);
        readable_fd_ = std::move(flag);
        show_readable();
    }
    return poll_fd_.get();
}

void StreamChannel::show_readable() {
    if (readable_fd_ && readable() != shown_readable_ && !link_.reactor().inherited()) {
        eventfd_t count = 1;
        shown_readable_ = !shown_readable_;
        if (shown_readable_) {
            eventfd_write(readable_fd_.get(), count);
        } else {
            eventfd_read(readable_fd_.get(), &count);
        }
    }
}

}  // namespace hawser::detail
