#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "common/base/byte_order.hpp"
#include "common/base/c_edge.hpp"
#include "common/base/deadline.hpp"
#include "common/base/fd.hpp"
#include "common/base/host_and_port.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/base/threads/event_count.hpp"
#include "common/base/threads/futex_mutex.hpp"
#include "common/base/threads/muted_signal.hpp"
#include "common/base/threads/quiet_thread.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser::base;
using namespace hawser::test;
using namespace std::chrono_literals;

TEST(try_passes_the_value_or_returns_the_error) {
    const auto doubled = [](Result<std::unique_ptr<int>> input) -> Result<int> {
        return *HAWSER_TRY(std::move(input)) * 2;
    };
    assert_int_equal(*doubled(std::make_unique<int>(4)), 8);
    assert_int_equal(doubled(Errno{EMFILE}).error(), EMFILE);
}

TEST(the_c_edge_turns_exceptions_into_errno) {
    assert_errno(to_c(guarded([]() -> Status { throw std::bad_alloc{}; })), ENOMEM);
}

TEST(closing_a_descriptor_keeps_errno) {
    Fd fd{open("/dev/null", O_RDONLY)};
    close(fd.get());
    errno = EMFILE;
    fd.reset();
    assert_int_equal(errno, EMFILE);
}

TEST(cancellation_waits_for_a_window) {
    static std::atomic<bool> passed_shielded_point{false};
    pthread_t thread{};
    const auto body = [](void*) -> void* {
        const CancelShield shield;
        pthread_cancel(pthread_self());
        pthread_testcancel();
        passed_shielded_point = true;
        const CancelWindow window;
        pthread_testcancel();
        return nullptr;
    };
    assert_int_equal(pthread_create(&thread, nullptr, body, nullptr), 0);
    void* outcome = nullptr;
    pthread_join(thread, &outcome);
    assert_true(passed_shielded_point);
    assert_ptr_equal(outcome, PTHREAD_CANCELED);
}

TEST(deadlines_saturate_and_round_up) {
    assert_true(Deadline::after(Clock::duration::max()).is_never());
    assert_int_equal(Deadline::from_poll_timeout(-1).poll_timeout(), -1);
    assert_int_equal(Deadline::after(-1s).poll_timeout(), 0);
    assert_int_equal(Deadline::after(24h * 365).poll_timeout(), INT_MAX);
}

TEST(big_endian_values_put_the_high_byte_first) {
    uint8_t bytes[5] = {};
    store_big_endian<uint32_t>(bytes + 1, 0x01020304);
    assert_memory_equal(bytes, "\0\1\2\3\4", 5);
    assert_int_equal(load_big_endian<uint16_t>(bytes + 3), 0x0304);
}

TEST(foreign_text_stays_on_one_line) {
    setenv("HAWSER_LOG", "info", 1);
    assert_true(printable("a\n\x1b[2J") == "a\\x0a\\x1b[2J");
    const std::string shown = stderr_of([] {
        HAWSER_LOG(info, "peer said %s", "x\ny");
        HAWSER_LOG(debug, "hidden");
    });
    assert_true(shown.ends_with("info: peer said x\\x0ay\n"));
}

TEST(a_slow_wait_for_acknowledgements_names_the_event) {
    setenv("HAWSER_LOG", "error", 1);
    EventCount count;
    count.handed_out(3);
    std::thread late{[&] {
        std::this_thread::sleep_for(2s);
        count.acknowledge(3);
    }};
    const std::string shown = stderr_of(
        [&] { count.wait_for(1, "destroy", [](unsigned kind) { return kind == 3 ? "THREE" : "?"; }); });
    late.join();
    assert_contains(shown, "destroy has waited a second for the program to acknowledge 1 THREE");
}

TEST(every_waiter_wakes_when_its_own_count_is_reached) {
    EventCount count;
    std::atomic<int> acknowledged{0};
    std::vector<std::thread> waiters;
    for (const int reported : {1, 500, 1000}) {
        waiters.emplace_back([&, reported] {
            count.wait_for(reported, "destroy", [](unsigned) { return "?"; });
            assert_true(acknowledged >= reported);
        });
    }
    std::this_thread::sleep_for(20ms);
    while (acknowledged < 1000) {
        ++acknowledged;
        count.acknowledge(0);
    }
    for (std::thread& waiter : waiters) {
        waiter.join();
    }
}

TEST(a_contended_mutex_excludes_and_keeps_errno) {
    FutexMutex mutex;
    int sum = 0;
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int started = 0; started < 4; ++started) {
        threads.emplace_back([&] {
            for (int round = 0; round < 500; ++round) {
                errno = EMFILE;
                const std::lock_guard held{mutex};
                assert_int_equal(errno, EMFILE);
                const int before = sum;
                std::this_thread::yield();
                sum = before + 1;
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    assert_int_equal(sum, 2000);
}

TEST(a_host_may_come_without_a_port) {
    const auto reads = [](const char* text, const char* host, std::optional<uint16_t> port) {
        const HostAndPort parts = split_host_and_port(text);
        return parts.fault == nullptr && parts.host == host && parts.port == port;
    };
    assert_true(reads("node1", "node1", {}));
    assert_true(reads(":7", "", 7));
    assert_true(reads("192.0.2.1:65535", "192.0.2.1", 65535));
    assert_true(reads("2001:db8::1", "2001:db8::1", {}));
    assert_true(reads("[2001:db8::1]", "2001:db8::1", {}));
    assert_true(reads("[fe80::1%eth0]:7", "fe80::1%eth0", 7));
    for (const char* text : {"a:", "a:65536", "a:-1", "a:7x", "[::1", "[::1]7"}) {
        assert_non_null(split_host_and_port(text).fault);
    }
}

TEST(a_quiet_thread_blocks_signals_and_its_starter_does_not) {
    const auto blocks_sigterm = [] {
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
        return sigismember(&blocked, SIGTERM);
    };
    static std::atomic<int> in_thread = -1;
    assert_int_equal(start_quiet_thread([=] { in_thread = blocks_sigterm(); }).error(), 0);
    assert_true(eventually([] { return in_thread == 1; }));
    assert_int_equal(blocks_sigterm(), 0);
}

TEST(a_muted_signal_is_dropped_unless_it_was_pending) {
    static std::atomic<int> delivered;
    std::signal(SIGPIPE, [](int) { ++delivered; });
    const auto raise_muted = [] {
        const MutedSignal muted{SIGPIPE};
        std::raise(SIGPIPE);
    };
    const auto mask = [](int how) {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGPIPE);
        pthread_sigmask(how, &signals, nullptr);
    };
    raise_muted();
    mask(SIG_BLOCK);
    raise_muted();
    mask(SIG_UNBLOCK);
    assert_int_equal(delivered, 0);

    mask(SIG_BLOCK);
    std::raise(SIGPIPE);
    raise_muted();
    assert_int_equal(delivered, 0);
    mask(SIG_UNBLOCK);
    assert_int_equal(delivered, 1);

    errno = EIO;
    {
        const MutedSignal nothing_comes{SIGPIPE};
    }
    assert_int_equal(errno, EIO);
}

TEST(a_log_line_that_cannot_be_written_raises_no_signal) {
    Child{[] {
        int ends[2];
        assert_ok(pipe(ends));
        close(ends[0]);
        dup2(ends[1], STDERR_FILENO);
        log_line(LogLevel::error, "to a closed pipe");
        dup2(fileno(tmpfile()), STDERR_FILENO);
        rlimit usual{};
        assert_ok(getrlimit(RLIMIT_FSIZE, &usual));
        const rlimit none{0, usual.rlim_max};
        assert_ok(setrlimit(RLIMIT_FSIZE, &none));
        log_line(LogLevel::error, "to a file that may not grow");
        assert_ok(setrlimit(RLIMIT_FSIZE, &usual));  // a coverage build writes its counts at exit
    }}.join();
}
