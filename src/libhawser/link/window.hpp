// The credits of one end of a link. Does no I/O.
//
// A credit is a receive that the peer has posted. Data frames keep theirs until the program has read
// them. Control frames are read at once and have credits of their own, so they flow while data can't.
// The last control credit is spent only on a frame that returns one, so both ends never run dry together.
#pragma once

#include "libhawser/link/frame.hpp"
#include "libhawser/link/handshake.hpp"

namespace hawser::detail {

class Window {
public:
    struct Terms {
        unsigned own_first = 1;   // data receives that this end starts with
        unsigned peer_first = 1;  // and the peer
        unsigned own_most = 1;
        unsigned peer_most = 1;
        bool speaks_first = false;  // on iWARP, the end that accepted must wait for a frame
    };

    Window() = default;
    explicit Window(const Terms& terms);

    // Sending.
    [[nodiscard]] bool open() const { return open_; }
    [[nodiscard]] unsigned data_credits() const { return open_ ? distance(data_sent_, data_allowed_) : 0; }
    [[nodiscard]] bool can_send_control() const;
    [[nodiscard]] bool update_due() const;  // a frame should go even if it has nothing else to say
    FrameHeader next_header(Lane lane, bool filler = false);
    [[nodiscard]] unsigned fillers_due() const { return fillers_due_; }  // empty data frames
    [[nodiscard]] unsigned unseen() const { return distance(data_seen_by_peer_, data_sent_); }

    // Receiving.
    Violation arrived(const FrameHeader& header);
    void release_data_frame() { --held_; }
    // How many receives to post now. They count as posted, and the next header offers them.
    unsigned take_receives_to_post();

    // The size of the window: data receives posted or unread.
    [[nodiscard]] unsigned size() const { return size_; }
    unsigned take_growth_wish();  // the size that the load asks for, or 0
    void grow_to(unsigned size);
    void shrink();

private:
    static unsigned distance(uint16_t from, uint16_t to) { return static_cast<uint16_t>(to - from); }
    [[nodiscard]] unsigned control_owed() const {
        return static_cast<uint8_t>(control_posted_ - control_told_);
    }
    Violation take_credits(const FrameHeader& header);
    Violation count_arrival(const FrameHeader& header);

    Terms terms_;
    bool open_ = false;
    bool must_speak_ = false;
    bool peer_starved_ = false;
    bool reclaim_due_ = false;
    bool peer_gone_ = false;
    unsigned size_ = 0;
    unsigned held_ = 0;
    unsigned fillers_due_ = 0;

    uint8_t frames_sent_ = 0;
    uint8_t control_sent_ = 0;
    uint8_t control_allowed_ = control_credits;
    uint16_t data_sent_ = 0;
    uint16_t data_allowed_ = 0;
    uint16_t data_seen_by_peer_ = 0;

    uint8_t frames_arrived_ = 0;
    uint8_t control_arrived_ = 0;
    uint8_t control_posted_ = control_credits;
    uint8_t control_told_ = control_credits;
    uint16_t data_arrived_ = 0;
    uint16_t data_posted_ = 0;
    uint16_t data_told_ = 0;
};

}  // namespace hawser::detail
