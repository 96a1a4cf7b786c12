// Waiting for events, counting them, and doing so from several threads.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "kernel/ibcm/rig.hpp"
#include "support/sanitizer.hpp"

using namespace hawser::test;

TEST(the_descriptor_is_readable_exactly_while_an_event_waits) {
    Rig rig;
    assert_false(rig.server.readable());
    for (int count = 0; count < 3; ++count) {
        rig.client.send_request();
    }
    assert_true(eventually([&] { return rig.service_a.counter("unread_events") == 3; }));
    for (int count = 0; count < 3; ++count) {
        assert_true(rig.server.readable());
        rig.server.expect(IB_CM_REQ_RECEIVED);
    }
    assert_false(rig.server.readable());

    rig.client.send_request();
    assert_true(rig.server.readable(20000));
    assert_ok(ib_cm_destroy_id(rig.listener));
    assert_false(rig.server.readable());
    assert_int_equal(rig.client.expect(IB_CM_REJ_RECEIVED)->param.rej_rcvd.reason,
                     IB_CM_REJ_CONSUMER_DEFINED);

    ib_cm_event* event = nullptr;
    assert_ok(fcntl(rig.server.device->fd, F_SETFL, O_NONBLOCK));
    assert_errno(ib_cm_get_event(rig.server.device, &event), EAGAIN);
    const Stopwatch watch;
    assert_errno(ib_cm_get_event_timed(rig.server.device, 100, &event), ETIMEDOUT);
    assert_true(watch.milliseconds() >= 100);
    assert_int_equal(fcntl(rig.server.device->fd, F_GETFD), FD_CLOEXEC);
}

TEST(a_request_counts_against_its_listener) {
    Rig rig;
    rig.client.send_request();
    CmEvent request = rig.server.expect(IB_CM_REQ_RECEIVED);
    assert_ok(ib_cm_destroy_id(request->cm_id));
    std::atomic<bool> destroyed{false};
    std::thread destroyer{[&] {
        assert_ok(ib_cm_destroy_id(rig.listener));
        destroyed = true;
    }};
    assert_true(eventually([&] { return rig.service_a.counter("ids") == 0; }));
    assert_false(eventually([&] { return destroyed.load(); }, std::chrono::milliseconds{200}));
    request.reset();
    destroyer.join();
}

TEST(a_waiting_thread_can_be_cancelled) {
    Rig rig;
    void* (*const waits[])(void*) = {
        [](void* device) -> void* {
            ib_cm_event* event = nullptr;
            ib_cm_get_event(static_cast<ib_cm_device*>(device), &event);
            return nullptr;
        },
        [](void* device) -> void* {
            ib_cm_event* event = nullptr;
            ib_cm_get_event_timed(static_cast<ib_cm_device*>(device), -1, &event);
            return nullptr;
        },
    };
    for (unsigned round = 0; round < 20; ++round) {
        pthread_t thread{};
        assert_int_equal(pthread_create(&thread, nullptr, waits[round % 2], rig.server.device), 0);
        usleep(round * 500);
        assert_int_equal(pthread_cancel(thread), 0);
        void* result = nullptr;
        assert_int_equal(pthread_join(thread, &result), 0);
        assert_ptr_equal(result, PTHREAD_CANCELED);
    }
    rig.connect();
}

TEST(a_signal_ends_a_wait_unless_it_restarts_calls) {
    Rig rig;
    for (const int flags : {0, int{SA_RESTART}}) {
        static std::atomic<int> caught;
        caught = 0;
        struct sigaction action{};
        action.sa_handler = [](int) { ++caught; };
        action.sa_flags = flags;
        assert_ok(sigaction(SIGUSR2, &action, nullptr));
        std::atomic<int> outcome{-1};
        std::thread waiter{[&] {
            ib_cm_event* event = nullptr;
            outcome = ib_cm_get_event(rig.server.device, &event) == 0 ? ib_cm_ack_event(event) : errno;
        }};
        int sent = 0;
        assert_true(eventually([&] {
            pthread_kill(waiter.native_handle(), SIGUSR2);
            // ThreadSanitizer holds the handler back until the call returns.
            return flags == 0 ? outcome != -1 : caught > 20 || (TEST_IS_SANITIZED != 0 && ++sent > 100);
        }));
        if (flags != 0) {
            rig.client.send_request();
        }
        waiter.join();
        assert_int_equal(outcome, flags == 0 ? EINTR : 0);
    }
}

TEST(ids_are_destroyed_while_other_threads_read_their_events) {
    Rig rig;
    std::atomic<bool> done{false};
    std::atomic<int> seen{0};
    int context = 0;
    const auto read_events = [&] {
        for (ib_cm_event* event = nullptr; !done;) {
            if (ib_cm_get_event_timed(rig.client.device, 20, &event) == 0) {
                assert_ptr_equal(event->cm_id->context, &context);
                ++seen;
                assert_ok(ib_cm_ack_event(event));
            } else {
                assert_int_equal(errno, ETIMEDOUT);
            }
        }
    };
    const auto churn = [&] {
        for (unsigned round = 0; round < 60 || seen == 0; ++round) {
            ib_cm_id* id = rig.client.create(&context);
            ib_cm_req_param param = rig.client.request(test_service + 1);
            assert_ok(ib_cm_send_req(id, &param));
            usleep(round % 20 * 400);
            assert_ok(ib_cm_destroy_id(id));
        }
    };
    std::thread readers[] = {std::thread{read_events}, std::thread{read_events}};
    std::thread other{churn};
    churn();
    other.join();
    done = true;
    for (std::thread& reader : readers) {
        reader.join();
    }
    assert_false(rig.client.readable());
}

TEST(a_forked_child_fails_at_once_and_cannot_disturb_its_parent) {
    Rig rig;
    rig.service_a.stop();
    std::atomic<pid_t> creator_id{0};
    std::thread creator{[&] {
        creator_id = gettid();
        rig.server.create();
    }};
    // Once it sleeps it waits for the service, with the device's locks held.
    assert_true(eventually([&] { return thread_sleeps(creator_id); }));
    Child child{[&] {
        ib_cm_id* id = nullptr;
        ib_cm_event* event = nullptr;
        assert_errno(ib_cm_create_id(rig.server.device, &id, nullptr), EACCES);
        assert_errno(ib_cm_get_event(rig.server.device, &event), EACCES);
        assert_errno(ib_cm_get_event_timed(rig.server.device, -1, &event), EACCES);
        assert_errno(ib_cm_query_state(rig.listener, nullptr, nullptr), EACCES);
        assert_errno(ib_cm_destroy_id(rig.listener), EACCES);
        ib_cm_close_device(rig.server.device);
        _exit(0);
    }};
    rig.service_a.process().signal(SIGCONT);
    creator.join();
    child.join();
    rig.connect();
}

TEST(no_event_is_lost_to_a_reader_that_is_signalled_and_cancelled) {
    constexpr int requests = 40;
    Rig rig;
    struct sigaction action{};
    action.sa_handler = [](int) {};
    assert_ok(sigaction(SIGUSR2, &action, nullptr));
    static std::atomic<int> seen;
    const auto read_events = [](void* device) -> void* {
        for (ib_cm_event* event = nullptr;;) {
            if (ib_cm_get_event(static_cast<ib_cm_device*>(device), &event) == 0) {
                ++seen;
                assert_ok(ib_cm_ack_event(event));
            } else {
                assert_int_equal(errno, EINTR);
            }
        }
    };
    for (int round = 0; seen < requests; ++round) {
        pthread_t thread{};
        assert_int_equal(pthread_create(&thread, nullptr, read_events, rig.server.device), 0);
        if (round < requests) {
            rig.client.send_request();
        }
        for (int count = 0; count < round % 8; ++count) {
            assert_int_equal(pthread_kill(thread, SIGUSR2), 0);
            usleep(300);
        }
        assert_int_equal(pthread_cancel(thread), 0);
        assert_int_equal(pthread_join(thread, nullptr), 0);
    }
    assert_false(rig.server.readable());
    assert_ok(ib_cm_destroy_id(rig.listener));  // would wait for an event that was taken and dropped
}
