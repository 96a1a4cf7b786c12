// The peer's process is killed at each step of connecting and closing. No wait here may reach its deadline.
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "kernel/cxx/doomed.hpp"
#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

// Set by one process, and awaited by another that goes on driving its loop.
class SharedFlag {
public:
    void set() const { *flag_ = true; }
    void await(Loop& loop) const {
        for (const Stopwatch watch; !*flag_; loop.run(2ms)) {
            assert_in_range(watch.milliseconds(), 0, 30'000);
        }
    }

private:
    std::atomic<bool>* flag_ = static_cast<std::atomic<bool>*>(
        mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

// Leaves the next event unread.
void await_event(Loop& loop) {
    pollfd ready{loop.fd(), POLLIN};
    assert_int_equal(poll(&ready, 1, 30'000), 1);
}

enum class DeathAt { request, queues, answer, established, own_close, our_close };

// Debian's librdmacm can't be used after a fork, so each round starts from a process that has not used it.
void at_each_step(void (*round)(DeathAt, const std::string& address)) {
    for (int step = 0; step <= static_cast<int>(DeathAt::our_close); ++step) {
        std::printf("step %d\n", step);
        Child{[&] { round(static_cast<DeathAt>(step), fresh_address()); }}.join();
    }
}

void expect_end(Connection& connection, Child& peer, DeathAt step) {
    auto receiving = connection.receive({}, plenty);
    auto ending = step == DeathAt::our_close ? connection.close(plenty) : connection.closed(plenty);
    peer.kill();
    ending.get();
    const Error lost = receiving.wait().error();
    assert_true(lost == std::errc::connection_reset || lost == std::errc::not_connected);
    assert_false(connection.is_open());
}

void server_dies(DeathAt step, const std::string& address) {
    const SharedFlag listening;
    const SharedFlag arrived;
    const auto stop_at = [&](DeathAt here) { here == step ? (arrived.set(), pause()) : 0; };
    Child server{[&] {
        Loop loop;
        Listener listener = listen(loop, address, plenty).get();
        listening.set();
        await_event(loop);
        stop_at(DeathAt::request);
        Connection client = *listener.next(plenty).get().prepare();
        stop_at(DeathAt::queues);
        auto accepting = client.accept(plenty);
        stop_at(DeathAt::answer);
        accepting.get();
        stop_at(DeathAt::established);
        stop_at(DeathAt::our_close);
        auto closing = client.close(plenty);
        stop_at(DeathAt::own_close);
    }};
    Loop loop;
    listening.await(loop);
    auto connecting = connect(loop, address, plenty);
    arrived.await(loop);
    if (step < DeathAt::answer) {
        server.kill();
        const Error refused = connecting.wait().error();
        if (!on_iwarp() || refused != std::errc::connection_reset) {
            expect_error(Result<>{refused}, std::errc::connection_refused);
        }
    } else {
        Connection connection = connecting.get();
        expect_end(connection, server, step);
    }
}

void client_dies(DeathAt step, const std::string& address) {
    const SharedFlag listening;
    const SharedFlag requested;
    const SharedFlag arrived;
    Child client{[&] {
        Loop loop;
        listening.await(loop);
        auto connecting = connect(loop, address, plenty);
        requested.await(loop);
        Connection server = step > DeathAt::answer ? connecting.get() : Connection{};
        auto closing = step == DeathAt::own_close ? server.close(plenty) : Operation<>{};
        arrived.set();
        pause();
    }};
    Loop loop;
    Listener listener = listen(loop, address, plenty).get();
    listening.set();
    Request request = listener.next(plenty).get();
    requested.set();
    if (step > DeathAt::answer) {
        Connection connection = request.accept(plenty).get();
        arrived.await(loop);
        expect_end(connection, client, step);
        return;
    }

    // A process with an unanswered iWARP request dies only once it has the answer, so it is not waited for.
    arrived.await(loop);
    const auto kill_at = [&](DeathAt here) {
        if (here == step) {
            on_iwarp() ? client.signal(SIGKILL) : client.kill();
        }
    };
    kill_at(DeathAt::request);
    Result<Connection> prepared = request.prepare();
    if (!prepared && step == DeathAt::request) {  // the news has come already
        expect_error(prepared, std::errc::connection_aborted, "the peer gave up");
        return;
    }
    Connection connection = *std::move(prepared);
    kill_at(DeathAt::queues);
    auto accepting = connection.accept(plenty);
    kill_at(DeathAt::answer);
    if (const Result<> accepted = accepting.wait()) {
        assert_true(on_iwarp());  // where the client's kernel answers for it
        connection.closed(plenty).get();
    } else {
        expect_error(accepted, std::errc::connection_aborted, "the peer gave up");
    }
}

// The server stops before it answers, and again before it closes.
void server_stops(const std::string& address) {
    const Baton listening;
    Child server{[&] {
        Loop loop;
        Listener listener = listen(loop, address, plenty).get();
        listening.post();
        raise(SIGSTOP);
        for (std::vector<Connection> clients;;) {
            if (Result<Connection> client = listener.next(plenty).get().accept(plenty).wait()) {
                clients.push_back(*std::move(client));
            }
        }
    }};
    listening.wait();
    assert_ok(waitpid(server.pid(), nullptr, WUNTRACED));
    Loop loop;
    expect_error(connect(loop, address, 200ms).wait(), std::errc::timed_out);
    server.signal(SIGCONT);
    Connection waiting = connect(loop, address, plenty).get();
    Connection closing = connect(loop, address, plenty).get();
    server.stop();
    const Stopwatch watch;
    expect_error(waiting.receive({}, 200ms).wait(), std::errc::timed_out);
    if (const Result<> closed = closing.close(200ms).wait(); !closed) {  // on iWARP the kernel answers
        expect_error(closed, std::errc::timed_out);
    }
    assert_false(closing.is_open());
    assert_in_range(watch.milliseconds(), 200, 5000);
}

// The server offers memory that holds `text`, and then only waits to be killed.
struct Offering {
    Offering(const std::string& text, RemoteAccess access) : server{[&] { serve(text, access); }} {
        listening.wait();
        connection = connect(loop, address, plenty).get();
        room = *connection.allocate(text.size(), RemoteAccess::write);
        auto note = connection.receive(room, plenty);
        accepted.wait();  // soft iWARP may overlook what arrives before that
        connection.send({}, plenty).get();
        std::memcpy(&offered, room.data(), note.get());
    }

    void serve(const std::string& text, RemoteAccess access) const {
        Loop own_loop;
        Listener listener = listen(own_loop, address, plenty).get();
        listening.post();
        Connection client = *listener.next(plenty).get().prepare();
        const Memory memory = *client.allocate(text.size(), access);
        const Memory note = *client.allocate(sizeof(RemoteMemory));
        fill(memory, text);
        auto greeting = client.receive({}, plenty);
        client.accept(plenty).get();
        accepted.post();
        greeting.get();
        client.send(fill(note, Bytes::of(memory.remote()).chars()), plenty).get();
        pause();
    }

    const std::string address = fresh_address();
    const Baton listening;
    const Baton accepted;
    Child server;
    Loop loop;
    Memory room;
    Connection connection;
    RemoteMemory offered;
};

void server_dies_during_writes() {
    Offering peer{std::string(512 << 10, 'x'), RemoteAccess::write};
    const Result<> written = kill_during_writes(
        peer.server, [&] { return peer.connection.write(peer.room, peer.offered, plenty); });
    if (written.error() != std::errc::permission_denied) {
        expect_error(written, std::errc::connection_reset);
    }
}

}  // namespace

TEST(a_stopped_server_holds_no_wait_past_its_deadline) {
    server_stops(fresh_address());
}

TEST(a_peer_killed_during_reads_ends_them_and_each_success_is_intact) {
    const std::string text(64 << 10, 'x');
    Offering peer{text, RemoteAccess::read};
    Result<> read;
    for (int count = 0; read; ++count) {
        std::memset(peer.room.data(), 0, peer.room.size());
        auto reading = peer.connection.read(peer.room, peer.offered, plenty);
        if (count == 2) {
            peer.server.signal(SIGKILL);
        }
        read = reading.wait();
        assert_true(read ? peer.room.slice(0).chars() == text
                         : count >= 2 && read.error() != std::errc::timed_out);
    }
}

TEST(a_peer_killed_during_writes_is_reported_as_gone) {
    for (int round = 0; round < (on_iwarp() ? 8 : 1); ++round) {
        Child{server_dies_during_writes}.join();
    }
}

TEST_WITHIN(the_server_is_killed_at_each_step, 120) {
    at_each_step(server_dies);
}

TEST_WITHIN(the_client_is_killed_at_each_step, 120) {
    at_each_step(client_dies);
}
