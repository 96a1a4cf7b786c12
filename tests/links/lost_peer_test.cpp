// A peer that is killed or stopped after each turn of its loop, from connecting to closing.
#include "kernel/cxx/doomed.hpp"
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Both ends do this: send a small and a large message, receive the same, and close.
const size_t talk_sizes[] = {100, 300 * kib};

void talk_until_doomed(Doomed& peer, Messages end) {
    for (const size_t size : talk_sizes) {
        peer.finish(end.send(pattern(size), ample));
        peer.finish(end.receive(ample));
    }
    peer.finish(end.close(ample));
}

// not_connected stands for a peer that never asked.
template <class T>
bool succeeded(const Result<T>& result, bool deadlines_may_pass) {
    using enum std::errc;
    if (!result && result.error() != connection_reset && result.error() != connection_refused &&
        result.error() != not_connected && !(deadlines_may_pass && result.error() == timed_out)) {
        fail_test("%s: %s", result.error().code().message().c_str(), result.error().message().c_str());
    }
    return result.has_value();
}

// Returns whether all of it worked. What does arrive must be intact.
bool talk_to_doomed(Result<Messages> end, Clock::duration patience, bool deadlines_may_pass) {
    const auto worked = [&](const auto& result) { return succeeded(result, deadlines_may_pass); };
    if (!worked(end)) {
        return false;
    }
    for (const size_t size : talk_sizes) {
        if (!worked(end->send(pattern(size), patience).wait())) {
            return false;
        }
        const Result<Message> message = end->receive(patience).wait();
        if (!worked(message)) {
            return false;
        }
        assert_int_equal(message->size(), size);
        assert_pattern(message->bytes(), 0, 0);
    }
    return worked(end->close(patience).wait());
}

constexpr int steps_to_connect = 2;
constexpr int steps_in_a_talk = 12;

void lose_peer_at_each_step(int signal, bool peer_connects) {
    need_two_processes();
    const LinkOptions options = LinkOptions{}.peer_timeout(2s);
    int failures = 0;
    for (int steps = 0; steps <= steps_in_a_talk; ++steps) {
        const std::string address = at_port(fresh_port());
        const Baton listening;
        Child child{[&] {
            Doomed peer{steps, signal};
            if (peer_connects) {
                listening.wait();
                talk_until_doomed(peer, peer.finish(Messages::connect(peer.loop, address, ample, from_b())));
            } else {
                MessageListener listener = Messages::listen(peer.loop, address).get();
                listening.post();
                talk_until_doomed(peer, peer.finish(listener.accept(ample)));
            }
        }};
        Loop loop;
        const Stopwatch watch;
        const bool spared = steps == steps_in_a_talk;
        const bool stopped = signal == SIGSTOP && !spared;
        const Clock::duration patience = stopped ? Clock::duration{brief_wait} : ample;
        Result<Messages> end = Error{std::errc::not_connected, Step::accept};
        if (peer_connects) {
            MessageListener listener = Messages::listen(loop, address, ample, options).get();
            listening.post();
            // Nothing tells a listener of a peer that never got as far as asking.
            if (Result<Messages> accepted =
                    listener.accept(steps < steps_to_connect ? Clock::duration{brief_wait} : ample).wait()) {
                end = std::move(accepted);
            }
        } else {
            listening.wait();
            end = Messages::connect(loop, address, patience, from_b(options)).wait();
        }
        const bool worked = talk_to_doomed(std::move(end), patience, stopped);
        assert_true(worked || !spared);
        failures += worked ? 0 : 1;
        assert_in_range(watch.milliseconds(), 0, 10'000);
    }
    assert_true(failures >= 4);
    assert_true(eventually([] { return resources_held() == 0; }));
}

constexpr size_t block_size = 100 * kib;
constexpr size_t block_count = 3;
constexpr int steps_in_a_transfer = 10;

// Whatever is given as whole must be intact.
void lose_sender_at_each_step(int signal) {
    need_two_processes();
    int failures = 0;
    for (int steps = 0; steps <= steps_in_a_transfer; ++steps) {
        const std::string address = at_port(fresh_port());
        const Baton listening;
        const Child child{[&] {
            Doomed peer{steps, signal};
            listening.wait();
            BlockSender sender = peer.finish(BlockSender::connect(peer.loop, address, "", ample, from_b()));
            for (unsigned sequence = 0; sequence < block_count; ++sequence) {
                peer.finish(sender.write(pattern(block_size, sequence), ample));
            }
            peer.finish(sender.finish(ample));
        }};
        Loop loop;
        Data memory(2 * block_size);
        BlockReceiver receiver = BlockReceiver::listen(loop, address, Ring::divide(memory, 2)).get();
        listening.post();
        const bool spared = steps == steps_in_a_transfer;
        // A ring waits on for a sender that never joined.
        const bool silent = steps <= steps_to_connect || (signal == SIGSTOP && !spared);
        for (unsigned sequence = 0;; ++sequence) {
            const Result<Block> block = receiver.receive(silent ? Clock::duration{brief_wait} : ample).wait();
            if (!block && block.error() == std::errc::no_message_available) {
                assert_int_equal(sequence, block_count);
                break;
            }
            if (!succeeded(block, silent)) {
                assert_false(spared);
                ++failures;
                break;
            }
            assert_int_equal(block->size(), block_size);
            assert_pattern(block->bytes(), 0, sequence);
        }
    }
    assert_true(failures >= 4);
}

void lose_receiver_at_each_step(int signal) {
    need_two_processes();
    int failures = 0;
    for (int steps = 0; steps <= steps_in_a_transfer; ++steps) {
        const std::string address = at_port(fresh_port());
        const Baton listening;
        const Child child{[&] {
            Doomed peer{steps, signal};
            Data memory(block_size);
            BlockReceiver receiver = BlockReceiver::listen(peer.loop, address, Ring::divide(memory, 1)).get();
            listening.post();
            peer.finish(receiver.next_sender(ample));
            for (unsigned sequence = 0; sequence < block_count; ++sequence) {
                peer.finish(receiver.receive(ample));
            }
            peer.loop.run();
        }};
        Loop loop;
        listening.wait();
        const bool spared = steps == steps_in_a_transfer;
        const bool stopped = signal == SIGSTOP && !spared;
        const Clock::duration patience = stopped ? Clock::duration{brief_wait} : ample;
        const Stopwatch watch;
        const Data data = pattern(block_count * block_size);
        Result<BlockSender> sender = BlockSender::connect(loop, address, "", patience, from_b()).wait();
        const bool worked = succeeded(sender, stopped) &&
                            succeeded(sender->write(data, patience).wait(), stopped) &&
                            succeeded(sender->finish(patience).wait(), stopped);
        assert_true(worked || !spared);
        failures += worked ? 0 : 1;
        assert_in_range(watch.milliseconds(), 0, 10'000);
    }
    assert_true(failures >= 4);
}

}  // namespace

TEST(a_client_killed_at_each_step_ends_every_wait) {
    lose_peer_at_each_step(SIGKILL, true);
}

TEST(a_server_killed_at_each_step_ends_every_wait) {
    lose_peer_at_each_step(SIGKILL, false);
}

TEST(a_client_stopped_at_each_step_holds_no_wait_past_its_deadline) {
    lose_peer_at_each_step(SIGSTOP, true);
}

TEST(a_server_stopped_at_each_step_holds_no_wait_past_its_deadline) {
    lose_peer_at_each_step(SIGSTOP, false);
}

TEST(a_block_sender_killed_or_stopped_at_each_step_gives_no_bad_block) {
    lose_sender_at_each_step(SIGKILL);
    lose_sender_at_each_step(SIGSTOP);
    assert_true(eventually([] { return resources_held() == 0; }));
}

TEST(a_block_receiver_killed_or_stopped_at_each_step_ends_every_wait) {
    lose_receiver_at_each_step(SIGKILL);
    lose_receiver_at_each_step(SIGSTOP);
    assert_true(eventually([] { return resources_held() == 0; }));
}
