// Lets a mesh's nodes dial in turn, so that only a few dials at once take queue pairs and locked memory.
#pragma once

#include <deque>

#include "libhawser/mesh/link_wire.hpp"

namespace hawser::detail {

class DialLine {
public:
    static constexpr size_t most_busy_dials = 8;

    // on_turn(node) is called from the loop, and may then call add() once. May throw bad_alloc.
    DialLine(Reactor& reactor, Callback<void(NodeId)> on_turn);

    // True during that node's on_turn(). Otherwise the node joins the line. May throw bad_alloc.
    bool has_turn(NodeId node);

    void add(LinkWire& dial) { dials_.push_back(dial); }
    void review();  // call it when a dial may have ended

private:
    void give_turns();
    [[nodiscard]] size_t busy_dials();

    Callback<void(NodeId)> on_turn_;
    std::deque<NodeId> line_;
    std::optional<NodeId> turn_;
    List<LinkWire> dials_;
    Job job_;
    Timer timer_;
};

}  // namespace hawser::detail
