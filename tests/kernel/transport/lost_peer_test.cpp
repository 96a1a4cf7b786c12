// A peer that is killed or stopped after each turn of its loop, from connecting to closing.
#include <csignal>

#include "links.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Long enough for an answer from a peer that is still running.
constexpr auto brief = 400ms;

// A step of the peer's is a wait of its own, or one look at its loop during it.
class Doomed {
public:
    Doomed(int steps, int signal) : steps_(steps), signal_(signal) {}

    template <class T>
    T finish(Operation<T> operation) {
        step();
        if (!operation.ready()) {
            (void)operation.ready_within(0s);
            step();
        }
        Result<T> result = operation.wait();
        if (!result) {
            _exit(0);  // the other end's deadline came first
        }
        return std::move(result).value();
    }

    Loop loop;

private:
    void step() {
        if (steps_-- == 0) {
            raise(signal_);
        }
    }

    int steps_;
    int signal_;
};

// Both ends do this: send a small and a large message, receive the same, and close.
const size_t talk_sizes[] = {100, 300 * kib};

void talk_until_doomed(Doomed& peer, Messages end) {
    for (const size_t size : talk_sizes) {
        peer.finish(end.send(pattern(size), ample));
        peer.finish(end.receive(ample));
    }
    peer.finish(end.close(ample));
}

// Returns whether all of it worked. What does arrive must be intact.
bool talk_to_doomed(Result<Messages> end, Clock::duration patience, bool deadlines_may_pass) {
    const auto worked = [&](const auto& result) {
        if (!result && result.error() == std::errc::timed_out && !deadlines_may_pass) {
            fail_test("%s", result.error().message().c_str());
        }
        return result.has_value();
    };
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
        const Clock::duration patience = stopped ? Clock::duration{brief} : ample;
        Result<Messages> end = Error{std::errc::not_connected, Step::accept};
        if (peer_connects) {
            MessageListener listener = Messages::listen(loop, address, ample, options).get();
            listening.post();
            // Nothing tells a listener of a peer that never got as far as asking.
            if (Result<Messages> accepted =
                    listener.accept(steps < steps_to_connect ? Clock::duration{brief} : ample).wait()) {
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
    assert_true(eventually([] { return kernel_resources("qp") + kernel_resources("mr") == 0; }));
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
