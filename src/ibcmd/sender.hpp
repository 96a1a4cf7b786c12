// Sends datagrams from threads, because a send to an absent RoCE host blocks for a second.
//
// A client's datagrams between two addresses form a lane and keep their order. A client or a user
// occupies only a share of the threads, so those with dead peers don't hold up the others.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

#include "ibcmd/protocol/state_machine.hpp"
#include "ibcmd/usage.hpp"

namespace hawser::ibcmd {

class Sender {
public:
    // Each thread sends through its own copy of this.
    using Transmit = std::function<base::Status(const AddressedMessage&)>;

    struct Totals {
        uint64_t sent = 0;
        uint64_t unsent = 0;
    };

    explicit Sender(Transmit transmit) : transmit_(std::move(transmit)) {}
    ~Sender();
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;

    // Never blocks. What can't be sent is lost, as it might be on the wire.
    void post(const std::vector<AddressedMessage>& datagrams);
    void flush(Duration patience);
    Totals totals();

private:
    using LaneKey = std::tuple<uint64_t, uint8_t, uint8_t, uint16_t, Gid>;  // client, source, destination
    struct Lane {
        Owner owner;
        std::deque<AddressedMessage> waiting;
    };
    using Lanes = std::map<LaneKey, Lane>;
    using Turns = std::list<Lanes::iterator>;

    void work();
    void serve(Lanes::iterator lane, std::unique_lock<std::mutex>& lock, const Transmit& transmit);
    std::optional<Lanes::iterator> take_turn();
    void queue_turn(Lanes::iterator lane);
    void summon_thread();
    std::list<uint64_t>::iterator first_eligible_client();

    const Transmit transmit_;
    std::mutex mutex_;  // guards all below
    std::condition_variable work_waits_;
    std::condition_variable drained_;
    Lanes lanes_;
    std::map<uint64_t, Turns> turns_;   // for each client, its lanes that no thread is serving
    std::list<uint64_t> client_order_;  // the keys of turns_, served round-robin
    Usage queued_{unsent_datagrams};
    Usage busy_{sending_threads};
    Totals totals_;
    bool stopping_ = false;
    std::vector<std::thread> threads_;
};

}  // namespace hawser::ibcmd
