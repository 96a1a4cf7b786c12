// Signals and cancellation, on TCP and on rsockets.
#include <atomic>
#include <csignal>
#include <vector>

#include "sockets.hpp"
#include "support/sanitizer.hpp"

using namespace hawser::test;

namespace {

std::atomic<int> signals_handled = 0;

// SIGUSR1 interrupts, and SIGUSR2 restarts.
void install_handlers() {
    struct sigaction action{};
    action.sa_handler = [](int) { ++signals_handled; };
    assert_ok(sigaction(SIGUSR1, &action, nullptr));
    action.sa_flags = SA_RESTART;
    assert_ok(sigaction(SIGUSR2, &action, nullptr));
}

void send_signal(int number, Blocked& thread) {
    const int before = signals_handled;
    pthread_kill(thread.handle(), number);
    assert_true(eventually([&] { return signals_handled > before; }));
}

// Every call that waits without a limit.
std::vector<std::function<long()>> endless_calls(const Sockets& s, const Pair& pair, const Listener& door) {
    const int set = s.epoll_create(0);
    epoll_event readable{.events = EPOLLIN};
    assert_ok(s.epoll_ctl(set, EPOLL_CTL_ADD, pair.client, &readable));
    return {
        [&] { return s.read(pair.client, std::string(1, 0).data(), 1); },
        [&] { return s.accept(door.fd, nullptr, nullptr); },
        [&] {
            pollfd one{pair.client, POLLIN};
            return s.poll(&one, 1, -1);
        },
        [&s, set] {
            epoll_event event{};
            return s.epoll_wait(set, &event, 1, -1);
        },
    };
}

}  // namespace

TEST_BOTH(a_signal_interrupts_every_wait) {
    install_handlers();
    const Pair pair = s.pair();
    const Listener door = s.listener();
    for (const auto& call : endless_calls(s, pair, door)) {
        std::atomic<bool> returned = false;
        Blocked thread{[&] {
            assert_errno(call(), EINTR);
            returned = true;
        }};
        assert_true(eventually([&] { return returned || pthread_kill(thread.handle(), SIGUSR1) != 0; }));
    }
}

TEST_BOTH(sa_restart_resumes_only_waits_without_a_limit) {
    skip_under_thread_sanitizer("it holds a handler back until the restarted call returns");
    install_handlers();
    const Pair pair = s.pair();
    const Listener door = s.listener();
    {
        Blocked reader{[&] { assert_bytes(s.take(pair.server, 1), "x"); }};
        Blocked acceptor{[&] { static_cast<void>(s.accepted(door)); }};
        for (int i = 0; i < 3; ++i) {
            send_signal(SIGUSR2, reader);
            send_signal(SIGUSR2, acceptor);
        }
        s.put(pair.client, "x");
        static_cast<void>(s.connected(door.address));
    }
    s.set(pair.server, SOL_SOCKET, SO_RCVTIMEO, timeval{30, 0});
    Blocked reader{[&] { assert_errno(s.read(pair.server, std::string(1, 0).data(), 1), EINTR); }};
    send_signal(SIGUSR2, reader);
}

TEST_BOTH(an_interrupted_send_returns_its_count) {
    install_handlers();
    const Pair pair = s.pair();
    s.set(pair.client, SOL_SOCKET, SO_SNDBUF, 65536);
    const std::string much = pattern(2 << 20);
    std::atomic<ssize_t> sent = 0;
    {
        Blocked writer{[&] { sent = s.write(pair.client, much.data(), much.size()); }};
        assert_true(eventually([&] { return sent != 0 || pthread_kill(writer.handle(), SIGUSR1) != 0; }));
    }
    assert_ok(s.close(pair.client));
    assert_bytes(s.take_rest(pair.server), much.substr(0, sent));
}

TEST_BOTH(a_cancelled_wait_leaves_the_socket_usable) {
    const Pair pair = s.pair();
    const Listener door = s.listener();
    for (const auto& call : endless_calls(s, pair, door)) {
        Blocked thread{[&] { fail_test("the call returned %ld", call()); }};
        pthread_cancel(thread.handle());
    }
    s.put(pair.server, "x");
    assert_bytes(s.take(pair.client, 1), "x");
    static_cast<void>(s.connected(door.address));
    assert_ok(s.close(s.accepted(door)));
}
