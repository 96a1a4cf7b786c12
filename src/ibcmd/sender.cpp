#include "ibcmd/sender.hpp"

#include <algorithm>
#include <system_error>

#include "common/base/log.hpp"
#include "common/base/text.hpp"

namespace hawser::ibcmd {

Sender::~Sender() {
    {
        const std::lock_guard lock{mutex_};
        stopping_ = true;
    }
    work_waits_.notify_all();
    for (std::thread& thread : threads_) {
        thread.join();
    }
}

void Sender::post(const std::vector<AddressedMessage>& datagrams) {
    if (datagrams.empty()) {
        return;
    }
    const std::lock_guard lock{mutex_};
    for (const AddressedMessage& datagram : datagrams) {
        if (!queued_.has_room(datagram.owner)) {
            ++totals_.unsent;
            continue;
        }
        const MadAddress& to = datagram.address;
        const auto [lane, is_new] =
            lanes_.try_emplace({datagram.owner.client, to.port, to.gid_index, to.remote_lid, to.remote_gid});
        lane->second.owner = datagram.owner;
        lane->second.waiting.push_back(datagram);
        queued_.add(datagram.owner);
        if (is_new) {
            queue_turn(lane);
        }
    }
    summon_thread();
}

void Sender::flush(Duration patience) {
    std::unique_lock lock{mutex_};
    drained_.wait_for(lock, patience, [&] { return lanes_.empty(); });
}

Sender::Totals Sender::totals() {
    const std::lock_guard lock{mutex_};
    return totals_;
}

void Sender::queue_turn(Lanes::iterator lane) {
    const uint64_t client = lane->second.owner.client;
    Turns& turns = turns_[client];
    if (turns.empty()) {
        client_order_.push_back(client);
    }
    turns.push_back(lane);
}

std::list<uint64_t>::iterator Sender::first_eligible_client() {
    return std::find_if(client_order_.begin(), client_order_.end(), [&](uint64_t client) {
        return busy_.has_room(turns_.at(client).front()->second.owner);
    });
}

std::optional<Sender::Lanes::iterator> Sender::take_turn() {
    const auto client = first_eligible_client();
    if (client == client_order_.end()) {
        return std::nullopt;
    }
    Turns& turns = turns_.at(*client);
    const auto lane = turns.front();
    turns.pop_front();
    if (turns.empty()) {
        turns_.erase(*client);
        client_order_.erase(client);
    } else {
        client_order_.splice(client_order_.end(), client_order_, client);
    }
    return lane;
}

// A thread that takes a turn summons the next, so one at a time is enough.
void Sender::summon_thread() {
    if (stopping_ || first_eligible_client() == client_order_.end()) {
        return;
    }
    if (busy_.total() < threads_.size()) {
        work_waits_.notify_one();
        return;
    }
    try {
        threads_.emplace_back([this] { work(); });
    } catch (const std::system_error& error) {
        HAWSER_LOG(error, "can't start a thread to send MADs: %s", error.what());
    }
}

void Sender::work() {
    const Transmit transmit = transmit_;
    std::unique_lock lock{mutex_};
    while (!stopping_) {
        if (const auto lane = take_turn()) {
            serve(*lane, lock, transmit);
        } else {
            work_waits_.wait(lock);
        }
    }
}

void Sender::serve(Lanes::iterator lane, std::unique_lock<std::mutex>& lock, const Transmit& transmit) {
    std::deque<AddressedMessage>& waiting = lane->second.waiting;
    const AddressedMessage datagram = waiting.front();
    busy_.add(datagram.owner);
    summon_thread();
    lock.unlock();
    const base::Status status = transmit(datagram);
    if (!status) {
        HAWSER_LOG(info, "can't send a MAD for user %u: %s", datagram.owner.user,
                   base::errno_text(status.error()).c_str());
    }
    lock.lock();
    busy_.remove(datagram.owner);

    // When the host is absent, all that waits for it would block as long, and fail too.
    const bool absent = status.error() == ETIMEDOUT || status.error() == EHOSTUNREACH;
    for (size_t done = absent ? waiting.size() : 1; done > 0; --done) {
        waiting.pop_front();
        queued_.remove(datagram.owner);
        ++(status ? totals_.sent : totals_.unsent);
    }
    if (waiting.empty()) {
        lanes_.erase(lane);
        drained_.notify_all();
    } else {
        queue_turn(lane);
    }
}

}  // namespace hawser::ibcmd
