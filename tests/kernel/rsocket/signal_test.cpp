// Signals and cancellation, on TCP and on rsockets.
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <fstream>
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

long times_asleep(pid_t thread) {
    std::ifstream status{"/proc/self/task/" + std::to_string(thread) + "/status"};
    long count = 0;
    for (std::string word; status >> word && word != "voluntary_ctxt_switches:";) {
    }
    status >> count;
    return count;
}

// Sends one signal, and no second, to a call that `feed` keeps waking. With `wakes` false it need not wake.
void interrupt_once(int number, bool wakes, const std::function<void()>& call,
                    const std::function<void()>& feed) {
    std::atomic<pid_t> id = 0;
    std::atomic<bool> returned = false;
    Blocked thread{[&] {
        id = gettid();
        call();
        returned = true;
    }};
    const long before = times_asleep(id);
    const std::jthread feeder{[&] {
        while (!returned) {
            feed();
            usleep(200);
        }
    }};
    assert_true(eventually([&] { return !wakes || times_asleep(id) > before + 10; }));
    pthread_kill(thread.handle(), number);
    assert_true(eventually([&] { return returned.load(); }, std::chrono::seconds{5}));
}

constexpr size_t endless_size = size_t{1} << 30;

void* endless_buffer() {
    void* pages = mmap(nullptr, endless_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(pages != MAP_FAILED);
    return pages;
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

// Once bytes have moved, SA_RESTART makes no difference.
TEST_BOTH(one_signal_ends_a_long_receive_that_is_fed_a_trickle) {
    install_handlers();
    const Pair pair = s.pair();
    s.set(pair.client, IPPROTO_TCP, TCP_NODELAY, 1);
    void* const space = endless_buffer();
    for (const int number : {SIGUSR1, SIGUSR2, SIGUSR1, SIGUSR2}) {
        interrupt_once(
            number, true,
            [&] {
                assert_in_range(s.recv(pair.server, space, endless_size, MSG_WAITALL), 1, endless_size - 1);
            },
            [&] { s.put(pair.client, "0123456789"); });
    }
}

TEST_BOTH(one_signal_ends_a_long_send_that_is_drained_slowly) {
    skip_under_thread_sanitizer("it goes through the whole buffer before the call");
    install_handlers();
    const Pair pair = s.pair();
    s.set(pair.client, SOL_SOCKET, SO_SNDBUF, 65536);
    const void* const zeros = endless_buffer();
    std::string space(32768, 0);
    for (const int number : {SIGUSR1, SIGUSR2, SIGUSR1, SIGUSR2}) {
        interrupt_once(
            number, true,
            [&] { assert_in_range(s.send(pair.client, zeros, endless_size, 0), 1, endless_size - 1); },
            [&] { s.recv(pair.server, space.data(), space.size(), MSG_DONTWAIT); });
    }
}

// An rsocket's sleeper wakes for each message, though it waits for something else.
TEST_BOTH(one_signal_ends_a_wait_that_other_traffic_keeps_waking) {
    install_handlers();
    const Pair pair = s.pair();
    const int set = s.epoll_create(0);
    epoll_event event{.events = EPOLLRDHUP};
    assert_ok(s.epoll_ctl(set, EPOLL_CTL_ADD, pair.server, &event));
    pollfd one{pair.server, POLLRDHUP};
    const std::function<void()> waits[] = {[&] { assert_errno(s.poll(&one, 1, -1), EINTR); },
                                           [&] { assert_errno(s.epoll_wait(set, &event, 1, -1), EINTR); }};
    for (int round = 0; round < 20; ++round) {
        interrupt_once(SIGUSR1, &s == &rs, waits[round % 2],
                       [&] { s.send(pair.client, "x", 1, MSG_DONTWAIT); });
    }
}

TEST_BOTH(one_signal_ends_a_send_that_has_no_room_while_bytes_come_in) {
    install_handlers();
    const Pair pair = s.pair();
    assert_true(s.fill(pair.server) > 0);
    const std::jthread feeder{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            s.send(pair.client, "x", 1, MSG_DONTWAIT);
            usleep(1000);
        }
    }};
    for (int round = 0; round < 3; ++round) {
        std::atomic<bool> returned = false;
        Blocked writer{[&] {
            assert_errno(s.send(pair.server, "x", 1, 0), EINTR);
            returned = true;
        }};
        usleep(300000);  // in the first 10 ms of sleep, a signal may be taken for one that restarts
        pthread_kill(writer.handle(), SIGUSR1);
        assert_true(eventually([&] { return returned.load(); }, std::chrono::seconds{5}));
    }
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
