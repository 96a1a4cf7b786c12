// What a message costs: work requests, completions and allocations.
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "librdmacm/api/private.h"
#include "sockets.hpp"
#include "support/devices.hpp"
#include "support/sanitizer.hpp"

using namespace hawser::test;

namespace {

thread_local int allocations = 0;

// The work requests with stream data, as the device gets them.
struct Posted {
    std::atomic<int> all, signalled, inlined;
} posted;

decltype(ibv_context_ops::post_send) device_post_send = nullptr;

struct Receives {
    std::mutex mutex;
    std::map<const ibv_qp*, uint32_t> posted;
    int calls = 0;
    int grants = 0;
    int grants_beyond_receives = 0;
};
Receives& receives = *new Receives;  // never destroyed, since the library posts while it flushes at exit

decltype(ibv_context_ops::post_recv) device_post_recv = nullptr;

int counting_post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused) {
    const std::lock_guard lock{receives.mutex};
    ++receives.calls;
    for (const ibv_recv_wr* request = first; request != nullptr; request = request->next) {
        ++receives.posted[qp];
    }
    return device_post_recv(qp, first, refused);
}

int counting_post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && ntohl(request->imm_data) >> 29 == 4) {
        constexpr uint32_t spare_receives = 8;
        const std::lock_guard lock{receives.mutex};
        ++receives.grants;
        receives.grants_beyond_receives +=
            (ntohl(request->imm_data) & 0xffff) + spare_receives > receives.posted[qp] ? 1 : 0;
    }
    if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && ntohl(request->imm_data) >> 29 == 0) {
        ++posted.all;
        posted.signalled += (request->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
        posted.inlined += (request->send_flags & IBV_SEND_INLINE) != 0 ? 1 : 0;
    }
    return device_post_send(qp, request, refused);
}

thread_local int queue_polls = 0;
decltype(ibv_context_ops::poll_cq) device_poll_cq = nullptr;

int counting_poll_cq(ibv_cq* queue, int capacity, ibv_wc* completions) {
    ++queue_polls;
    return device_poll_cq(queue, capacity, completions);
}

Pair counted_pair() {
    for (ibv_context* device : opened_devices()) {
        device_post_send = std::exchange(device->ops.post_send, counting_post_send);
        device_post_recv = std::exchange(device->ops.post_recv, counting_post_recv);
        device_poll_cq = std::exchange(device->ops.poll_cq, counting_poll_cq);
    }
    return rs.pair();
}

}  // namespace

// The sanitizers bring an allocator of their own.
#if !TEST_IS_SANITIZED
extern "C" void* __libc_malloc(size_t size);
extern "C" [[gnu::visibility("default")]] void* malloc(size_t size) noexcept {
    ++allocations;
    return __libc_malloc(size);
}
#endif

TEST(a_small_message_is_one_inline_write_and_few_are_signalled) {
    const Pair pair = counted_pair();
    for (int round = 0; round < 200; ++round) {
        for (const auto& [from, to] : {pair, Pair{pair.server, pair.client}}) {
            rs.put(from, pattern(64));
            assert_bytes(rs.take(to, 64), pattern(64));
        }
    }
    assert_int_equal(posted.all, 400);
    assert_int_equal(posted.inlined, 400);
    assert_in_range(posted.signalled, 0, 400 / 64);
}

TEST(receives_are_posted_in_batches_and_before_their_credits_return) {
    const Pair pair = counted_pair();
    const std::string message =
        pattern(500);  // so that halves of the ring and batches end at different times
    for (int round = 0; round < 640; ++round) {
        rs.put(pair.client, message);
        assert_bytes(rs.take(pair.server, message.size()), message);
    }
    const std::lock_guard lock{receives.mutex};
    assert_in_range(receives.grants, 6, 12);
    assert_int_equal(receives.grants_beyond_receives, 0);
    assert_in_range(receives.calls, 640 / 32, 64);  // 26 fill the two queues
}

TEST(messages_and_waits_allocate_nothing) {
    const Pair pair = rs.pair();
    const int set = repoll_create(0);
    epoll_event event{.events = EPOLLIN};
    assert_ok(repoll_ctl(set, EPOLL_CTL_ADD, pair.server, &event));
    if (allocations == 0) {
        skip_test("allocations can't be counted under a sanitizer");
    }
    std::array<char, 640> bytes{};
    const auto exchange = [&] {
        for (int burst = 0; burst < 10; ++burst) {
            assert_int_equal(rwrite(pair.client, bytes.data(), 64), 64);
        }
        assert_int_equal(repoll_wait(set, &event, 1, -1), 1);
        assert_int_equal(rs.await(pair.server, POLLIN), POLLIN);
        assert_int_equal(rrecv(pair.server, bytes.data(), bytes.size(), MSG_WAITALL), bytes.size());
    };
    assert_int_equal(rs.await(pair.server, POLLIN, 20), 0);  // a first sleep makes room for its watcher
    allocations = 0;
    for (int round = 0; round < 100; ++round) {
        exchange();
    }
    assert_int_equal(allocations, 0);
}

TEST(a_wait_on_a_set_does_not_look_at_idle_members) {
    const Pair busy = counted_pair();
    const Listener door = rs.listener();
    const int set = repoll_create(0);
    epoll_event event{.events = EPOLLIN};
    assert_ok(repoll_ctl(set, EPOLL_CTL_ADD, busy.server, &event));
    for (int i = 0; i < 6; ++i) {
        assert_ok(repoll_ctl(set, EPOLL_CTL_ADD, rs.connected(door.address), &event));
        assert_ok(repoll_ctl(set, EPOLL_CTL_ADD, rs.accepted(door), &event));
    }
    assert_int_equal(repoll_wait(set, &event, 1, 300), 0);
    int polls_in_waits = 0;
    for (int round = 0; round < 100; ++round) {
        rs.put(busy.client, "x");
        queue_polls = 0;
        assert_int_equal(repoll_wait(set, &event, 1, -1), 1);
        polls_in_waits += queue_polls;
        assert_bytes(rs.take(busy.server, 1), "x");
    }
    assert_in_range(polls_in_waits, 1, 2 * 100);
}

TEST(a_connection_pins_its_buffers_and_one_page) {
    static_cast<void>(rs.pair());
    const std::string pinned =
        shell("awk '/^VmPin:/ { print $2 }' /proc/" + std::to_string(getpid()) + "/status");
    assert_int_equal(std::stol(pinned), 2 * (256 + std::max(4, getpagesize() / 1024)));
}

TEST(a_large_send_goes_in_large_writes) {
    const Pair pair = counted_pair();
    const std::string all = pattern(1 << 20);
    const std::jthread writer{[&] { rs.put(pair.client, all); }};
    assert_bytes(rs.take(pair.server, all.size()), all);
    assert_in_range(posted.all, 16, 20);
}

TEST(every_send_is_posted_before_it_returns) {
    const Pair pair = counted_pair();
    const std::string all = pattern(64 * 300);
    for (int sent = 0; sent < 300; ++sent) {
        assert_int_equal(rsend(pair.client, &all[sent * 64], 64, 0), 64);
        assert_int_equal(posted.all, sent + 1);
    }
    assert_bytes(rs.take(pair.server, all.size()), all);
}

TEST(held_sends_are_posted_by_the_call_that_ends_the_hold) {
    const Pair pair = counted_pair();
    const int fd = pair.client;
    const auto check = [&](int flags, const std::function<void()>& end_hold) {
        const int before = posted.all;
        const std::string all = pattern(64 * 100);
        for (size_t at = 0; at < all.size(); at += 64) {
            assert_int_equal(rsend(fd, &all[at], 64, flags), 64);
        }
        end_hold();
        assert_int_equal(rs.get(fd, SOL_RDMA, HAWSER_RDMA_BYTES_UNSENT), 0);
        assert_in_range(posted.all - before, 1, 10);  // each 200 ms that pass may add one
        assert_bytes(rs.take(pair.server, all.size()), all);
    };
    rs.set(fd, IPPROTO_TCP, TCP_CORK, 1);
    check(0, [&] { rs.set(fd, IPPROTO_TCP, TCP_NODELAY, 1); });
    check(0, [&] { rs.set(fd, IPPROTO_TCP, TCP_CORK, 0); });
    check(MSG_MORE, [&] { rs.put(fd, "x"); });
    assert_bytes(rs.take(pair.server, 1), "x");
    check(MSG_MORE, [&] { assert_ok(rshutdown(fd, SHUT_WR)); });
}
