// Look-ups with a stand-in for ibacm. Needs root, to make its socket.
#include <infiniband/ib.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "cm/acm_message.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

using hawser::cm::AcmMessage;

namespace {

constexpr uint32_t usable_path = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;

// Serves one connection. `edit` turns each request into its reply, or returns false for silence.
class FakeAcm {
public:
    explicit FakeAcm(const std::function<bool(AcmMessage&)>& edit) {
        assert_ok(bind(listener_, reinterpret_cast<const sockaddr*>(&address_), sizeof address_));
        assert_ok(listen(listener_, 1));
        server_ = std::thread{[this, edit] {
            client_ = accept(listener_, nullptr, nullptr);
            for (AcmMessage message{}; read(client_, &message, sizeof message) > 0;) {
                if (edit(message)) {
                    send(client_, &message, sizeof message < message.length ? sizeof message : message.length,
                         MSG_NOSIGNAL);
                }
            }
        }};
    }
    ~FakeAcm() {
        shutdown(client_, SHUT_RDWR);
        server_.join();
        unlink(address_.sun_path);
    }

private:
    sockaddr_un address_{AF_UNIX, "/run/ibacm.sock"};
    int listener_ = socket(AF_UNIX, SOCK_STREAM, 0);
    std::atomic<int> client_{-1};
    std::thread server_;
};

bool answer_with_a_path(AcmMessage& message) {
    ibv_path_record path{.pkey = 0xFFFF};
    path.sgid.raw[15] = 1;
    path.dgid.raw[15] = 2;
    const SocketAddress source{address_a(), 0};
    message.opcode |= 0x80;
    message.entries[0] = {usable_path, 0x10};
    message.entries[1] = {1, 2};
    memcpy(message.entries[0].data, &path, sizeof path);
    memcpy(message.entries[1].data, &source.storage, source.length);
    message.length = 16 + (2 * 72);
    return true;
}

}  // namespace

TEST(a_cached_route_gives_a_native_entry_first) {
    const FakeAcm daemon{[](AcmMessage& request) {
        assert_int_equal(request.length, 16 + 72);
        assert_int_equal(request.entries[0].flags, 2 | (1U << 30));
        return answer_with_a_path(request);
    }};
    const auto list = address_info("192.0.2.2", "7471", {.ai_flags = RAI_NUMERICHOST});
    const auto* destination = reinterpret_cast<const sockaddr_ib*>(list->ai_dst_addr);
    assert_int_equal(list->ai_family, AF_IB);
    assert_int_equal(destination->sib_addr.sib_raw[15], 2);
    assert_int_equal(be64toh(destination->sib_sid), RDMA_IB_IP_PS_TCP + 7471);
    assert_int_equal(list->ai_connect_len, 36);
    assert_memory_equal(static_cast<const char*>(list->ai_connect) + 32, "\xc0\x00\x02\x02", 4);
    assert_int_equal(list->ai_next->ai_family, AF_INET);
    assert_int_equal(list->ai_next->ai_route_len, sizeof(ibv_path_data));
    assert_int_equal(list->ai_next->ai_src_len, sizeof(sockaddr_in));
}

TEST(a_wildcard_source_does_not_reach_the_connect_header) {
    const FakeAcm daemon{answer_with_a_path};
    SocketAddress any{"0.0.0.0", 0};
    const auto list = address_info("192.0.2.2", "7471", {.ai_src_len = any.length, .ai_src_addr = any});
    assert_int_equal(list->ai_connect_len, 36);
    assert_memory_equal(static_cast<const char*>(list->ai_connect) + 16, "\xc0\x00\x02\x01", 4);
}

TEST(a_route_keeps_its_time_out_behind_the_slow_question_of_another_thread) {
    const Baton asked;
    const Baton routed;
    const FakeAcm daemon{[&](AcmMessage& request) {
        asked.post();
        routed.wait();
        return answer_with_a_path(request);
    }};
    const IdOwner id = make_id(nullptr);
    assert_ok(rdma_resolve_addr(id, nullptr, SocketAddress{address_a(), 1}, 5000));
    std::thread slow{[] { assert_non_null(address_info(address_a(), "7")->ai_route); }};
    asked.wait();
    assert_ok(rdma_resolve_route(id, 50));
    routed.post();
    slow.join();
}

TEST(a_daemon_with_no_route_leaves_it_to_the_kernel) {
    std::atomic<int> asked{0};
    const FakeAcm daemon{[&](AcmMessage& request) {
        request.status = 4;
        return ++asked > 0;
    }};
    assert_null(address_info(address_a(), "7")->ai_route);
    Ends{}.establish();
    assert_int_equal(asked, 2);
}

TEST(a_silent_daemon_delays_one_resolution_by_its_time_out) {
    std::atomic<int> asked{0};
    const FakeAcm daemon{[&](AcmMessage&) { return ++asked < 0; }};
    const IdOwner id = make_id(nullptr);
    assert_ok(rdma_resolve_addr(id, nullptr, SocketAddress{address_a(), 1}, 5000));
    assert_ok(rdma_resolve_route(id, 200));
    Ends{}.establish();
    assert_true(eventually([&] { return asked > 0; }));
    assert_int_equal(asked, 1);
}

TEST(an_oversized_reply_is_ignored) {
    const FakeAcm daemon{[](AcmMessage& request) {
        answer_with_a_path(request);
        request.length = 60000;
        return true;
    }};
    assert_null(address_info(address_a(), "7")->ai_route);
}
