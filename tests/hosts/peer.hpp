// One end of one kind of traffic between two hosts. The client sends rounds of data until it is told to
// stop, and both ends check every byte.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hawser::test {

struct Peer {
    // Each prints a line that starts with the kind.
    void say(const std::string& text) const;
    void finish_round();

    [[nodiscard]] bool told_to_stop() const;
    [[nodiscard]] std::string server_endpoint() const { return server + ":" + std::to_string(port); }

    // What this round carries, or its first `most` bytes. verify() throws EBADMSG for anything else.
    [[nodiscard]] std::vector<std::byte> data(size_t most = largest_round) const;
    void verify(std::span<const std::byte> arrived, size_t most = largest_round) const;

    static constexpr size_t largest_round = 300'000;  // which a link moves without copying
    static constexpr std::chrono::milliseconds pause{200};
    static constexpr std::chrono::seconds set_up_time{60};
    static constexpr std::chrono::seconds patience{8};  // where the program must set a limit to notice a cut

    std::string kind;
    bool serves = false;
    std::string server;
    std::string client;
    uint16_t port = 0;
    std::string stop_file;
    unsigned round = 0;
};

// Each returns after a clean end, and otherwise throws std::system_error.
void run_connection(Peer& peer);
void run_stream(Peer& peer);
void run_messages(Peer& peer);
void run_blocks(Peer& peer);
void run_mesh(Peer& peer);
void run_rsocket(Peer& peer);
void run_one_way_rsocket(Peer& peer);
void run_datagrams(Peer& peer);

}  // namespace hawser::test
