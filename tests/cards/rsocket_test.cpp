// rsockets on a card.
#include <algorithm>
#include <filesystem>
#include <vector>

#include "cards/removal.hpp"
#include "kernel/rsocket/raw_peer.hpp"
#include "librdmacm/api/private.h"
#include "support/load.hpp"

using namespace hawser::test;

namespace {

void make_small(int fd) {
    for (const int name : {RDMA_SQSIZE, RDMA_RQSIZE}) {
        rs.set(fd, SOL_RDMA, name, 16);
    }
    for (const int name : {SO_RCVBUF, SO_SNDBUF}) {
        rs.set(fd, SOL_SOCKET, name, 4096);
    }
}

std::vector<Pair> small_pairs(const char* host, int count) {
    Listener door = rs.listener(host);
    make_small(door.fd);
    std::vector<Pair> pairs;
    while (std::ssize(pairs) < count) {
        const int client = rs.stream();
        SocketAddress source{host, 0};
        make_small(client);
        assert_ok(rbind(client, source, source.length));
        assert_ok(rconnect(client, door.address, door.address.length));
        pairs.push_back({client, rs.accepted(door)});
    }
    assert_ok(rclose(door.fd));
    return pairs;
}

void echo(const Pair& pair, size_t size) {
    for (const auto& [from, to] : {pair, Pair{pair.server, pair.client}}) {
        rs.put(from, pattern(size));
        assert_bytes(rs.take(to, size), pattern(size));
    }
}

}  // namespace

TEST(every_size_around_the_inline_limit_arrives) {
    for (const int wish : {64, 128}) {
        const Pair pair = pair_with([&](int fd) { rs.set(fd, SOL_RDMA, RDMA_INLINE, wish); });
        for (size_t size = 1; size <= 130; ++size) {
            echo(pair, size);
        }
        assert_true(static_cast<uint32_t>(rs.get(pair.client, SOL_RDMA, RDMA_INLINE)) <= card().most_inline);
    }
}

// The model fails the test if one of these empty writes and reads has key 0.
TEST(probes_and_control_messages_leave_the_connection_whole) {
    const Pair pair = pair_with([](int fd) { rs.set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 4000); });
    echo(pair, 1);
    assert_int_equal(rs.await(pair.client, POLLIN, 1000), 0);
    assert_ok(rshutdown(pair.client, SHUT_WR));
    assert_bytes(rs.take_rest(pair.server), "");
}

TEST(an_idle_device_is_closed_even_if_its_provider_has_a_domain) {
    const Pair pair = rs.pair();
    assert_ok(rclose(pair.client));
    assert_ok(rclose(pair.server));
    assert_true(eventually([] { return hawser_rsocket_release() == 0; }));
    assert_null(strstr(shell("ls -l /proc/" + std::to_string(getpid()) + "/fd").c_str(), "uverbs"));
}

TEST(nothing_is_left_of_sockets_whose_card_has_gone) {
    static_cast<void>(rs.listener("0.0.0.0"));  // starts the service thread, and opens no device
    const int descriptors = open_descriptors();
    const std::vector<Pair> pairs = small_pairs(address_b(), 4);
    const std::jthread replugging = replug_second_device();
    for (const Pair& pair : pairs) {
        for (const int fd : {pair.client, pair.server}) {
            assert_true((rs.await(fd, POLLIN) & (POLLIN | POLLHUP)) != 0);
            assert_ok(rclose(fd));
        }
    }
    expect_nothing_left_of_removed_card(descriptors);
}

// A copy of each descriptor stands for a thread that is still asleep in poll() on it.
TEST(a_removed_card_is_closed_though_the_kernel_frees_its_completion_channels_late) {
    static_cast<void>(rs.listener("0.0.0.0"));
    const int descriptors = open_descriptors();
    const std::vector<Pair> pairs = small_pairs(address_b(), 1);
    std::vector<int> copies;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
        if (read_symlink(entry) == "anon_inode:[infinibandevent]") {
            copies.push_back(std::stoi(entry.path().filename()));
        }
    }
    assert_true(copies.size() >= 2);
    for (int& fd : copies) {
        assert_ok(fd = fcntl(fd, F_DUPFD_CLOEXEC, 0));
    }
    const std::jthread replugging = replug_second_device();
    assert_true(eventually([] { return mapped_queues() == 0; }));
    usleep(50'000);
    std::ranges::for_each(copies, close);
    assert_ok(rclose(pairs[0].client));
    assert_ok(rclose(pairs[0].server));
    expect_nothing_left_of_removed_card(descriptors);
}

TEST_WITHIN(five_thousand_sockets_leave_domains_for_other_programs, 400) {
    need_scarce_domains();
    const std::vector<Pair> pairs = small_pairs(address_a(), scaled(5000) / 2);
    for (const Pair& pair : pairs) {
        echo(pair, 100);
    }
    assert_in_range(kernel_resources("pd"), 2, card().domains / 32);
}

TEST(a_peer_learns_nothing_of_where_other_buffers_in_its_domain_lie) {
    need_scarce_domains();
    const Listener door = rs.listener();
    std::vector<uint64_t> addresses;
    for (int count = 0; count < 3; ++count) {
        RawPeer peer{door.address};
        std::jthread acceptor{[&] { static_cast<void>(rs.accepted(door)); }};
        assert_int_equal(peer.connect(), 0);
        addresses.push_back(peer.theirs(8, 8));
    }
    // Neighbouring mappings would be within a few megabytes of each other.
    std::ranges::sort(addresses);
    assert_true(addresses[1] - addresses[0] > uint64_t{1} << 32);
    assert_true(addresses[2] - addresses[1] > uint64_t{1} << 32);
}
