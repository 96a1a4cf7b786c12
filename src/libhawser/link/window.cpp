#include "libhawser/link/window.hpp"

#include <algorithm>

namespace hawser::detail {

Window::Window(const Terms& terms)
    : terms_(terms),
      open_(terms.speaks_first),
      must_speak_(terms.speaks_first),
      size_(terms.own_first),
      data_allowed_(static_cast<uint16_t>(terms.peer_first)),
      data_posted_(static_cast<uint16_t>(terms.own_first)),
      data_told_(data_posted_) {}

bool Window::can_send_control() const {
    const auto credits = static_cast<uint8_t>(control_allowed_ - control_sent_);
    return open_ && (credits > 1 || (credits == 1 && control_owed() > 0));
}

// Answering a single control frame would have the two ends answer each other for ever.
bool Window::update_due() const {
    return must_speak_ || control_owed() > 1 || 2 * distance(data_told_, data_posted_) >= size_;
}

FrameHeader Window::next_header(Lane lane, bool filler) {
    uint8_t flags = std::exchange(reclaim_due_, false) ? flag_reclaim : 0;
    if (lane == Lane::data) {
        ++data_sent_;
        fillers_due_ = filler && fillers_due_ > 0 ? fillers_due_ - 1 : 0;
        if (!filler && data_sent_ == data_allowed_) {
            flags |= flag_starved;
        }
    } else if (lane == Lane::control) {
        ++control_sent_;
    }
    must_speak_ = false;
    control_told_ = control_posted_;
    data_told_ = data_posted_;
    return {lane, flags, frames_sent_++, control_told_, data_told_, data_arrived_};
}

Violation Window::arrived(const FrameHeader& header) {
    if (peer_gone_) {
        return "a frame after its farewell";
    }
    if (header.sequence != frames_arrived_++) {
        return "a frame out of sequence";
    }
    open_ = true;
    const Violation violation = take_credits(header);
    return violation != nullptr ? violation : count_arrival(header);
}

Violation Window::take_credits(const FrameHeader& header) {
    const unsigned data = distance(data_sent_, header.data_limit);
    const auto control = static_cast<uint8_t>(header.control_limit - control_sent_);
    if (data < data_credits() || control < static_cast<uint8_t>(control_allowed_ - control_sent_)) {
        return "a frame that takes credits back";
    }
    if (data > terms_.peer_most || control > control_credits) {
        return "more credits than it has buffers";
    }
    if (distance(data_seen_by_peer_, header.data_seen) > unseen()) {
        return "a receipt for frames that were never sent";
    }
    if ((header.flags & flag_reclaim) != 0) {
        fillers_due_ = data_credits();
    }
    data_allowed_ = header.data_limit;
    control_allowed_ = header.control_limit;
    data_seen_by_peer_ = header.data_seen;
    return nullptr;
}

Violation Window::count_arrival(const FrameHeader& header) {
    if (header.lane == Lane::data) {
        if (data_arrived_ == data_told_) {
            return "a data frame without a credit";
        }
        ++data_arrived_;
        ++held_;
        peer_starved_ |= (header.flags & flag_starved) != 0;
    } else if (header.lane == Lane::control) {
        if (control_arrived_ == control_told_) {
            return "a control frame without a credit";
        }
        ++control_arrived_;
    } else {
        peer_gone_ = true;
    }
    return nullptr;
}

unsigned Window::take_receives_to_post() {
    const unsigned in_use = held_ + distance(data_arrived_, data_posted_);
    const unsigned data = size_ > in_use ? size_ - in_use : 0;
    const auto control = static_cast<uint8_t>(control_arrived_ + control_credits - control_posted_);
    data_posted_ = static_cast<uint16_t>(data_posted_ + data);
    control_posted_ = static_cast<uint8_t>(control_posted_ + control);
    return data + control;
}

unsigned Window::take_growth_wish() {
    const unsigned most = std::min(terms_.own_most, terms_.peer_most);
    return std::exchange(peer_starved_, false) && size_ < most ? std::min(2 * size_, most) : 0;
}

void Window::grow_to(unsigned size) {
    size_ = size;
    must_speak_ = true;
}

// A posted receive can't be taken back, so the peer is asked to use them up.
void Window::shrink() {
    size_ = terms_.own_first;
    reclaim_due_ = true;
    must_speak_ = true;
}

}  // namespace hawser::detail
