// What RDMA can't follow, in the middle of a transfer that it carries, with unread bytes in both directions.
// Each test runs with the peer awake, and again with the peer stopped.
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <utility>

#include "kernel/preload/sockets.hpp"
#include "support/sanitizer.hpp"

namespace hawser::test {
namespace {

constexpr size_t unread_size = 150000;
constexpr size_t read_early = 333;
constexpr const char* static_shell = "/bin/busybox";

// The end that hands over. Whoever gets the connection must say so, and then echo it to its end.
struct Leaver {
    int fd;
    int done;

    void say_done() const { put(done, "\n"); }
    void echo(int from) const {
        say_done();
        for (std::string part; !(part = get(from, 4096)).empty();) {
            put(from, part);
        }
    }
    // For a program that has the connection on `number`.
    [[nodiscard]] std::string script(int number) const {
        const std::string name = std::to_string(number);
        return "echo >&" + std::to_string(done) + "; exec " + static_shell + " cat <&" + name + " >&" + name;
    }
};

void await_exit(pid_t child) {
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

// Sends by RDMA alone, as the kernel's counts show.
void send_unread_bytes(int fd, const std::string& text, const Baton& own, const Baton& other) {
    const uint64_t packets = rdma_packets();
    const uint64_t by_tcp = tcp_bytes_received(fd);
    own.post();
    other.wait();
    put(fd, text);
    assert_int_equal(get(fd, read_early).size(), read_early);
    assert_true(rdma_packets() - packets >= unread_size / 4096);
    assert_int_equal(tcp_bytes_received(fd), by_tcp);
    own.post();
    other.wait();
}

enum class Afterwards { echo, end };

void try_hand_over(bool peer_is_stopped, const std::function<void(const Leaver&)>& hand_over,
                   Afterwards afterwards) {
    const std::string from_peer = pattern(unread_size);
    const std::string from_leaver = pattern(unread_size + 77).substr(77);
    const uint16_t port = fresh_port();
    const Baton by_leaver;
    const Baton by_peer;
    const Baton listening;
    const Baton sent;
    const Baton go;
    int done[2];
    assert_ok(pipe(done));
    Child leaver{[&] {
        const int listener = listen_on(port);
        listening.post();
        const int fd = accept_from(listener);
        answer_until_rdma(fd);
        send_unread_bytes(fd, from_leaver, by_leaver, by_peer);
        if (afterwards == Afterwards::end) {
            get(fd, unread_size - read_early);
        }
        sent.post();
        go.wait();
        assert_true(uses_rdma(fd));
        hand_over({fd, done[1]});
    }};
    listening.wait();
    const Baton resume;
    Child peer{[&] {
        const int fd = connect_to(port);
        ask_until_rdma(fd);
        send_unread_bytes(fd, from_peer, by_peer, by_leaver);
        sent.post();
        resume.wait();
        std::string expected = from_leaver.substr(read_early);
        if (afterwards == Afterwards::echo) {
            put(fd, "and more");
            assert_ok(shutdown(fd, SHUT_WR));
            expected += from_peer.substr(read_early) + "and more";
        }
        assert_true(get_all(fd) == expected);
    }};
    close(done[1]);
    assert_true(eventually([&] { return sent.is_posted(); }, std::chrono::seconds{40}));
    sent.wait();
    sent.wait();
    if (peer_is_stopped) {
        peer.stop();
    }
    go.post();
    if (afterwards == Afterwards::echo) {
        assert_true(get(done[0], 1) == "\n");
    } else {
        leaver.join();
    }
    peer.signal(SIGCONT);
    resume.post();
    peer.join();
    if (afterwards == Afterwards::echo) {
        leaver.join();
    }
    close(done[0]);
}

void assert_survives(const std::function<void(const Leaver&)>& hand_over,
                     Afterwards afterwards = Afterwards::echo) {
    try_hand_over(false, hand_over, afterwards);
    try_hand_over(true, hand_over, afterwards);
}

}  // namespace

TEST(fork_with_the_child_going_on) {
    assert_survives([](const Leaver& leaver) {
        Child child{[&] { leaver.echo(leaver.fd); }};
        close(leaver.fd);
        child.join();
    });
}

// The alarm comes while the first fork hands the connections over.
TEST(the_keeper_goes_on_after_a_handler_has_forked_inside_a_fork) {
    skip_under_thread_sanitizer("the sanitizer unblocks a deferred signal, which then comes without end");
    const std::array<Pair, 8> pairs;
    static std::atomic<pid_t> handlers_child = 0;
    const auto fork_again = [](int) {
        handlers_child = fork();
        if (handlers_child == 0) {
            _exit(0);
        }
    };
    assert_true(signal(SIGALRM, fork_again) != SIG_ERR);
    static bool armed = false;
    const auto arm = [] {
        if (!std::exchange(armed, true)) {
            ualarm(1000, 0);
        }
    };
    assert_int_equal(pthread_atfork(arm, nullptr, nullptr), 0);
    fork_a_helper();
    assert_true(eventually([] { return handlers_child != 0; }));
    await_exit(handlers_child);

    // A keeper that still waits for a fork naps thousands of times.
    const auto sleeps = [] {
        rusage used{};
        assert_ok(getrusage(RUSAGE_SELF, &used));
        return used.ru_nvcsw;
    };
    const long before = sleeps();
    const Pair later;
    assert_in_range(sleeps() - before, 0, 500);
}

TEST(fork_by_number) {
    assert_survives([](const Leaver& leaver) {
        const auto child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
        if (child == 0) {
            execl(static_shell, "sh", "-c", leaver.script(leaver.fd).c_str(), nullptr);
        }
        await_exit(child);
    });
}

TEST(exec_of_a_static_program) {
    assert_survives([](const Leaver& leaver) {
        assert_ok(execl(static_shell, "sh", "-c", leaver.script(leaver.fd).c_str(), nullptr));
    });
}

TEST(vfork_and_exec) {
    assert_survives([](const Leaver& leaver) {
        const std::string script = leaver.script(STDIN_FILENO);
        assert_ok(fcntl(leaver.fd, F_SETFD, FD_CLOEXEC));
        const pid_t child = vfork();  // NOLINT(*vfork,bugprone-unsafe-functions): this is what is tested
        if (child == 0) {
            dup2(leaver.fd, STDIN_FILENO);
            closefrom(std::max(leaver.fd, leaver.done) + 1);
            execl(static_shell, "sh", "-c", script.c_str(), nullptr);
            _exit(1);
        }
        await_exit(child);
    });
}

TEST(posix_spawn_with_a_duplicate) {
    assert_survives([](const Leaver& leaver) {
        assert_ok(fcntl(leaver.fd, F_SETFD, FD_CLOEXEC));
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, leaver.fd, STDIN_FILENO);
        const std::string script = leaver.script(STDIN_FILENO);
        const char* words[] = {"sh", "-c", script.c_str(), nullptr};
        pid_t child = 0;
        assert_int_equal(
            posix_spawn(&child, static_shell, &actions, nullptr, const_cast<char**>(words), nullptr), 0);
        posix_spawn_file_actions_destroy(&actions);
        await_exit(child);
    });
}

TEST(system_with_an_inherited_descriptor) {
    assert_survives([](const Leaver& leaver) {
        assert_int_equal(
            system((std::string{static_shell} + " sh -c '" + leaver.script(leaver.fd) + "'").c_str()), 0);
    });
}

TEST(passing_the_descriptor) {
    int ends[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    const Child worker{[&] {
        for (;;) {
            const int fd = take_descriptor(ends[1]);
            const int done = take_descriptor(ends[1]);
            Leaver{fd, done}.echo(fd);
            close(fd);
        }
    }};
    assert_survives([&](const Leaver& leaver) {
        pass_descriptor(ends[0], leaver.fd);
        pass_descriptor(ends[0], leaver.done);
    });
}

TEST(setuid) {
    assert_survives([](const Leaver& leaver) {
        become_nobody();
        leaver.echo(leaver.fd);
    });
}

TEST(splice) {
    assert_survives([](const Leaver& leaver) {
        int ends[2];
        assert_ok(pipe(ends));
        assert_int_equal(splice(leaver.fd, nullptr, ends[1], nullptr, 0, 0), 0);
        leaver.say_done();
        while (const ssize_t got = splice(leaver.fd, nullptr, ends[1], nullptr, 4096, 0)) {
            assert_int_equal(splice(ends[0], nullptr, leaver.fd, nullptr, got, 0), got);
        }
    });
}

// The peer doesn't ask for the urgent byte, so it is no part of its stream.
TEST(urgent_data) {
    assert_survives([](const Leaver& leaver) {
        assert_int_equal(send(leaver.fd, "!", 1, MSG_OOB), 1);
        leaver.echo(leaver.fd);
    });
}

TEST(stdio) {
    assert_survives([](const Leaver& leaver) {
        FILE* in = fdopen(leaver.fd, "r");
        FILE* out = fdopen(dup(leaver.fd), "w");
        leaver.say_done();
        for (int byte = 0; (byte = getc_unlocked(in)) != EOF;) {
            putc_unlocked(byte, out);
        }
    });
}

TEST(closing_every_other_descriptor) {
    assert_survives([](const Leaver& leaver) {
        for (int fd = STDERR_FILENO + 1; fd < 64; ++fd) {
            if (fd != leaver.fd && fd != leaver.done) {
                close(fd);
            }
        }
        leaver.echo(leaver.fd);
    });
}

TEST(close_and_each_way_to_exit) {
    using Ending = void (*)(const Leaver&);
    for (const Ending ending : std::initializer_list<Ending>{
             [](const Leaver& leaver) { assert_ok(close(leaver.fd)); },
             [](const Leaver&) { exit(0); },
             [](const Leaver&) { _exit(0); },
             [](const Leaver&) { quick_exit(0); },
         }) {
        try_hand_over(true, ending, Afterwards::end);
    }
}

}  // namespace hawser::test
