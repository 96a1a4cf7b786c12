// Rails on TCP whose sockets are shut down, or lose their packets, beneath them.
#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <filesystem>

#include <hawser/lanes.hpp>

#include "links/pages.hpp"
#include "links/traffic.hpp"

namespace hawser::test {
namespace {

struct Socket {
    int fd;
    int state;
    Address local;
    Address peer;
};

std::vector<Socket> tcp_sockets() {
    std::vector<Socket> all;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
        const int fd = std::stoi(entry.path().filename());
        tcp_info info{};
        sockaddr_storage local{};
        sockaddr_storage peer{};
        socklen_t size = sizeof info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
            getsockname(fd, reinterpret_cast<sockaddr*>(&local), &(size = sizeof local));
            getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size);
            all.push_back({fd, info.tcpi_state, Address{reinterpret_cast<sockaddr*>(&local)},
                           Address{reinterpret_cast<sockaddr*>(&peer)}});
        }
    }
    return all;
}

void sever(const RailInfo& rail) {
    for (const Socket& socket : tcp_sockets()) {
        if (socket.local == rail.local && socket.peer == rail.peer) {
            assert_ok(shutdown(socket.fd, SHUT_RDWR));
        }
    }
}

// It takes the place of the socket's earlier filter.
void drop_packets(const Socket& socket, const Address& from) {
    const uint32_t source = ntohl(reinterpret_cast<const sockaddr_in*>(from.native())->sin_addr.s_addr);
    sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(SKF_NET_OFF) + offsetof(iphdr, saddr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, source, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    const sock_fprog filter{std::size(code), code};
    assert_ok(setsockopt(socket.fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter));
}

// Once both rails are held back, each cut takes the last, and the connection waits for a new one.
template <class End>
void cut_while_busy(TwoRails<End>& pair) {
    std::mt19937 random{5};
    int cuts = 0;
    while (!pair.loop.finish(1ms * (1 + random() % 8))) {
        const std::vector<RailInfo> rails = (random() % 2 == 0 ? pair.client : pair.server).rails();
        if (cuts < 40 && rails.size() == pair.client.rails().size() && !rails.empty() &&
            pair.server.is_open()) {
            sever(rails[random() % rails.size()]);
            ++cuts;
        }
    }
    assert_in_range(cuts, 3, 40);
}

Task<> write_batches(Messages& writer, Messages& owner, std::span<std::byte> pool, unsigned rounds) {
    const RemoteHandle handle = *co_await writer.find_offer(1, ample);
    const PageNumbers numbers = backwards(pool.size() / page);
    MessageLane lane = *writer.open_message_lane();
    MessageLane its_lane = *co_await owner.accept_message_lane(ample);
    for (unsigned round = 0; round < rounds; ++round) {
        Data data = pattern(pool.size(), round);
        *co_await writer.write_pages(data, handle, {numbers, numbers, page}, ample, Bytes::of(round));
        assert_true((*co_await owner.receive(ample)).chars() == Bytes::of(round).chars());
        assert_pattern(pool, 0, round);
        fill_pattern(pool, 1, round);
        *co_await writer.read(data, handle, 0, ample);
        Operation<Message> arriving = its_lane.receive(ample);
        *co_await lane.send(data, ample);
        assert_pattern((*co_await arriving).bytes(), 1, round);
    }
}

template <class End>
void survive_cuts() {
    TwoRails<End> pair;
    exchange(pair.loop, pair.client, {40 * mib, mib}, 1, 2);
    exchange(pair.loop, pair.server, {40 * mib, mib}, 2, 1);
    cut_while_busy(pair);
}

TEST(streams_and_messages_survive_the_loss_of_any_rail) {
    survive_cuts<Stream>();
    survive_cuts<Messages>();
}

TEST(batches_notes_and_lanes_survive_the_loss_of_any_rail) {
    TwoRails<Messages> pair{LinkOptions{}.lanes(1)};
    Region pool = *pair.server.allocate(mib, RemoteAccess::read_write);
    *pair.server.offer(1, pool);
    pair.loop.spawn(write_batches(pair.client, pair.server, pool.bytes(), 40));
    cut_while_busy(pair);
}

TEST(a_lost_rail_is_reported_with_its_cause_and_comes_back) {
    TwoRails<Messages> pair;
    pair.client.next_rail_event(ample).get();
    const RailInfo second = pair.client.next_rail_event(ample).get().rail;
    sever(second);
    const RailEvent down = pair.client.next_rail_event(ample).get();
    assert_true(down.kind == RailEvent::Kind::down && down.rail.local == second.local && down.error);
    const RailEvent up = pair.client.next_rail_event(ample).get();
    assert_true(up.kind == RailEvent::Kind::up && up.rail.local.host() == second.local.host());
}

// Cuts the second rail's path, and mends it when a dial has been lost there. Then no new dial passes on the
// first rail's path. The lost dial stays unanswered, as a lost RDMA request does for seconds.
void lose_a_dial(TwoRails<Messages>& pair) {
    const std::vector<RailInfo> rails = pair.client.rails();
    const auto in_state = [](int state) {
        std::vector<Socket> sockets = tcp_sockets();
        std::erase_if(sockets, [&](const Socket& socket) { return socket.state != state; });
        return sockets;
    };
    const Socket listener = in_state(TCP_LISTEN).at(0);
    drop_packets(listener, rails[1].local);
    sever(rails[1]);
    drive_until(pair.loop, [&] { return !in_state(TCP_SYN_SENT).empty(); });
    drop_packets(in_state(TCP_SYN_SENT).at(0), rails[1].peer);
    drop_packets(listener, rails[0].local);
}

void assert_goes_on_over_the_second_rail(TwoRails<Messages>& pair) {
    pair.client.send("still here", ample).get();
    assert_true(pair.server.receive(ample).get().chars() == "still here");
    assert_true(pair.client.rails().back().local.host() == address_a());
}

TEST(a_path_that_was_mended_just_before_the_last_rail_is_reset_saves_the_connection) {
    TwoRails<Messages> pair;
    lose_a_dial(pair);
    sever(pair.client.rails().at(0));
    assert_goes_on_over_the_second_rail(pair);
}

TEST(a_path_that_was_mended_just_before_the_last_rail_falls_silent_saves_the_connection) {
    TwoRails<Messages> pair{LinkOptions{}.peer_timeout(2s)};
    lose_a_dial(pair);
    for (const Socket& socket : tcp_sockets()) {
        if (socket.state == TCP_ESTABLISHED) {
            drop_packets(socket, socket.peer);
        }
    }
    assert_goes_on_over_the_second_rail(pair);
}

TEST(a_connection_with_lanes_and_no_rails_ends_with_its_link) {
    Pair<Messages> pair{LinkOptions{}.lanes(1).rails(Rails::off)};
    sever(pair.client.rails()[0]);
    assert_fails(pair.server.receive(ample).wait(), connection_reset);
    assert_fails(pair.client.receive(ample).wait(), connection_reset);
}

}  // namespace
}  // namespace hawser::test
