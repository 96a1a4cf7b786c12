// A peer that is killed or stopped at each step of a conversation.
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "librdmacm/api/private.h"
#include "sockets.hpp"

using namespace hawser::test;

namespace {

constexpr size_t speech = 150000;  // more than the peer's buffer
constexpr int peer_steps = 6;

void speak_in_steps(int fd, const std::function<void()>& step) {
    const std::string all = pattern(speech);
    for (size_t at = 0; at < 1000; at += 10) {
        rs.put(fd, std::string_view{all}.substr(at, 10));
    }
    step();
    rs.put(fd, std::string_view{all}.substr(1000));
    step();
    assert_ok(rshutdown(fd, SHUT_WR));
    step();
    assert_bytes(rs.take(fd, 1000), pattern(1000));
    step();
    assert_bytes(rs.take_rest(fd), all.substr(1000));
    assert_ok(rclose(fd));
}

void be_the_peer(bool as_server, SocketAddress address, const Baton& listening, int signal, int at_step) {
    int steps = 0;
    const auto step = [&] {
        if (steps++ == at_step) {
            raise(signal);
        }
    };
    int fd = rs.stream(as_server ? 0 : SOCK_NONBLOCK);
    if (as_server) {
        rs.set(fd, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, 1);
        assert_ok(rbind(fd, address, address.length));
        assert_ok(rlisten(fd, 1));
        listening.post();
        assert_int_equal(rs.await(fd, POLLIN), POLLIN);
        step();
        fd = rs.accepted({fd, address});
        let_a_reply_arrive();
    } else {
        assert_errno(rconnect(fd, address, address.length), EINPROGRESS);
        step();
        assert_int_equal(rs.await(fd, POLLOUT), POLLOUT);
        assert_ok(rfcntl(fd, F_SETFL, 0));
    }
    step();
    speak_in_steps(fd, step);
}

// The other side. Its calls time out often, and only a stopped peer may make them do so for long.
class Survivor {
public:
    explicit Survivor(const Child& peer) : peer_(peer) {}

    static void make_impatient(int fd) {
        rs.set(fd, SOL_SOCKET, SO_RCVTIMEO, timeval{0, 100000});
        rs.set(fd, SOL_SOCKET, SO_SNDTIMEO, timeval{0, 100000});
    }

    long insist(const std::function<long()>& call) const {
        for (const Stopwatch watch;; assert_in_range(watch.milliseconds(), 0, 15000)) {
            const long result = call();
            if (result >= 0 || (errno != EAGAIN && errno != EINPROGRESS && errno != EALREADY)) {
                return result;
            }
            wake_stopped_peer();
        }
    }

    // A needless SIGCONT could cancel the stop that LeakSanitizer waits for as the peer exits.
    void wake_stopped_peer() const {
        if (peer_is(WSTOPPED)) {
            peer_.signal(SIGCONT);
        }
    }

    [[nodiscard]] bool peer_is(int state) const {
        siginfo_t found{};
        waitid(P_PID, peer_.pid(), &found, state | WNOHANG | WNOWAIT);
        return found.si_pid != 0;
    }

    // 0, or the error that ended the conversation.
    [[nodiscard]] int converse(int fd) const {
        const std::string all = pattern(speech);
        std::string heard(speech + 1, '\0');
        size_t done = 0;
        for (long got = 1; got > 0; done += got) {
            got = insist([&] { return rread(fd, &heard[done], heard.size() - done); });
            if (got < 0) {
                assert_memory_equal(heard.data(), all.data(), done);
                return errno;
            }
        }
        assert_bytes(heard.substr(0, done), all);  // the end of the file never hides a loss
        for (done = 0; done < speech;) {
            const long sent = insist([&] { return rwrite(fd, &all[done], speech - done); });
            if (sent < 0) {
                return errno;
            }
            done += sent;
        }
        return 0;
    }

private:
    const Child& peer_;
};

void interrupt_peer(bool peer_serves, int signal, int at_step) {
    Listener door = peer_serves ? Listener{rs.stream(), {address_a(), fresh_port()}} : rs.listener();
    const Baton listening;
    Child peer{[&] { be_the_peer(peer_serves, door.address, listening, signal, at_step); }};
    const Survivor survivor{peer};
    Survivor::make_impatient(door.fd);
    if (peer_serves) {
        listening.wait();
    }
    const auto fd = static_cast<int>(survivor.insist([&] {
        if (peer_serves) {
            return rconnect(door.fd, door.address, door.address.length) == 0 ? door.fd : -1;
        }
        const int accepted = raccept(door.fd, nullptr, nullptr);
        errno = accepted < 0 && survivor.peer_is(WEXITED) ? ECONNREFUSED : errno;
        return accepted;
    }));
    const int error = fd < 0 ? errno : survivor.converse(fd);
    assert_ok(rclose(door.fd));
    assert_true(fd < 0 || peer_serves || rclose(fd) == 0);
    if (signal == SIGSTOP) {
        assert_int_equal(error, 0);
        assert_true(eventually([&] { return survivor.wake_stopped_peer(), survivor.peer_is(WEXITED); }));
        peer.join();
    } else if (error != ECONNRESET && error != ECONNREFUSED && error != EPIPE) {
        assert_int_equal(error, 0);  // the buffers took the rest, as TCP's would
        assert_in_range(at_step, 4, peer_steps);
    }
}

void interrupt_at_each_step(int signal) {
    for (int step = 0; step < peer_steps; ++step) {
        for (const bool peer_serves : {false, true}) {
            printf("step %d of a %s\n", step, peer_serves ? "server" : "client");
            interrupt_peer(peer_serves, signal, step);
        }
    }
    assert_true(eventually([] { return kernel_resources("cm_id") + kernel_resources("mr") == 0; }));
}

}  // namespace

TEST_WITHIN(a_killed_peer_is_reported_at_each_step, 120) {
    interrupt_at_each_step(SIGKILL);
}

TEST_WITHIN(a_stopped_peer_loses_nothing_at_each_step, 120) {
    interrupt_at_each_step(SIGSTOP);
}

// The client is stopped, and so reads the reply only after the server has taken it back.
TEST(a_reply_that_is_withdrawn_is_a_refusal) {
    if (on_iwarp()) {
        skip_test("an iWARP accept can't be withdrawn");
    }
    Listener door = rs.listener();
    rs.set(door.fd, SOL_RDMA, HAWSER_RDMA_DEFER_ACCEPT, 1);
    rs.set(door.fd, SOL_SOCKET, SO_LINGER, linger{1, 0});
    Child client{
        [&] { assert_errno(rconnect(rs.stream(), door.address, door.address.length), ECONNREFUSED); }};
    assert_int_equal(rs.await(door.fd, POLLIN), POLLIN);
    client.stop();
    const int fd = rs.accepted(door);
    let_a_reply_arrive();
    assert_ok(rclose(fd));
    let_a_reply_arrive();
    client.signal(SIGCONT);
    client.join();
}

// The server is stopped once it has answered, and so hears of the handshake's end and of the reset at once.
// If a busy machine upsets that order, the test only shows less.
TEST(bytes_that_come_just_before_a_reset_are_accepted) {
    need_the_guest();
    if (on_iwarp()) {
        skip_test("an iWARP client waits in the kernel for the answer");
    }
    SocketAddress address{address_a(), fresh_port()};
    const Baton listening;
    Child server{[&] {
        const int door = rs.stream();
        assert_ok(rbind(door, address, address.length));
        assert_ok(rlisten(door, 1));
        listening.post();
        assert_int_equal(rs.await(door, POLLIN), POLLIN);
        const int fd = raccept(door, nullptr, nullptr);
        assert_bytes(rs.take(fd, 4), "last");
        char byte = 0;
        assert_errno(rread(fd, &byte, 1), ECONNRESET);
    }};
    listening.wait();
    const auto queue_pairs = [] { return std::stoi(shell("rdma resource show qp | grep -c RC || true")); };
    const int before = queue_pairs();
    server.signal(SIGSTOP);
    Child client{[&] {
        const int fd = rs.connected(address);
        rs.put(fd, "last");
        rs.set(fd, SOL_SOCKET, SO_LINGER, linger{1, 0});
        assert_ok(rclose(fd));
    }};
    assert_true(eventually([&] { return queue_pairs() == before + 1; }));
    usleep(200'000);
    client.signal(SIGSTOP);
    server.signal(SIGCONT);
    static_cast<void>(eventually([&] { return queue_pairs() == before + 2; }, std::chrono::seconds{3}));
    usleep(200'000);
    server.signal(SIGSTOP);
    client.signal(SIGCONT);
    static_cast<void>(eventually([&] { return client.has_ended(); }, std::chrono::seconds{3}));
    server.signal(SIGCONT);
    client.join();
    server.join();
}

TEST(signals_and_cancellation_lose_no_bytes) {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    assert_ok(sigaction(SIGUSR1, &action, nullptr));
    const Pair pair = rs.pair();
    const std::string all = pattern(2 << 20);
    std::string heard(all.size(), '\0');
    std::atomic<size_t> done = 0;
    std::jthread writer{[&] {
        for (size_t at = 0; at < all.size();) {
            const ssize_t sent = rwrite(pair.client, &all[at], std::min(all.size() - at, 1 + at % 5000));
            assert_true(sent > 0 || errno == EINTR);
            at += std::max<ssize_t>(sent, 0);
        }
    }};
    while (done < all.size()) {
        std::jthread reader{[&] {
            while (done < all.size()) {
                const ssize_t got = rread(pair.server, &heard[done], all.size() - done);
                assert_true(got > 0 || errno == EINTR);
                done += std::max<ssize_t>(got, 0);
            }
        }};
        for (std::jthread* thread : {&reader, &writer, &reader}) {
            usleep(1000);
            pthread_kill(thread->native_handle(), SIGUSR1);
        }
        pthread_cancel(reader.native_handle());
    }
    assert_bytes(heard, all);
}
