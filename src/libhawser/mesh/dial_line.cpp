#include "libhawser/mesh/dial_line.hpp"

namespace hawser::detail {

DialLine::DialLine(Reactor& reactor, Callback<void(NodeId)> on_turn)
    : on_turn_(std::move(on_turn)),
      job_(reactor, [this] { give_turns(); }),
      timer_(reactor, [this] { give_turns(); }) {}

bool DialLine::has_turn(NodeId node) {
    if (turn_ != node && std::find(line_.begin(), line_.end(), node) == line_.end()) {
        line_.push_back(node);
        job_.schedule();
    }
    return turn_ == node;
}

void DialLine::review() {
    if (!line_.empty()) {
        job_.schedule();
    }
}

size_t DialLine::busy_dials() {
    const Clock::time_point now = Clock::now();
    size_t busy = 0;
    dials_.for_each([&](LinkWire& dial) {
        if (dial.came_up()) {
            dial.unlink();
        } else if (dial.is_busy_dial(now)) {
            ++busy;
        }
    });
    return busy;
}

void DialLine::give_turns() {
    for (size_t busy = busy_dials(); !line_.empty() && busy < most_busy_dials;) {
        const LinkWire* const newest = dials_.back();
        turn_ = line_.front();
        line_.pop_front();
        on_turn_(*turn_);
        turn_.reset();
        busy += dials_.back() != newest ? 1 : 0;
    }
    if (!line_.empty()) {
        timer_.set_after(LinkWire::time_to_get_buffers);
    }
}

}  // namespace hawser::detail
