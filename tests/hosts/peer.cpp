// peer serve|call SERVER_ADDRESS CLIENT_ADDRESS FIRST_PORT STOP_FILE KIND...
//
// Runs each kind on a thread and a port of its own. The lines are "KIND listening", "KIND round N", and
// last "KIND ended cleanly" or "KIND ended ERRNO_NAME: why".
#include "peer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <system_error>
#include <thread>

namespace hawser::test {

void Peer::say(const std::string& text) const {
    std::printf("%s %s\n", kind.c_str(), text.c_str());
}

void Peer::finish_round() {
    say("round " + std::to_string(++round));
}

bool Peer::told_to_stop() const {
    return access(stop_file.c_str(), F_OK) == 0;
}

std::vector<std::byte> Peer::data(size_t most) const {
    constexpr size_t sizes[] = {1, largest_round, 70'001, 33, 1000, 4097, 64, 20'000};
    std::vector<std::byte> bytes(std::min(sizes[round % std::size(sizes)], most));
    uint32_t state = round;
    for (std::byte& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<std::byte>(state >> 24);
    }
    return bytes;
}

void Peer::verify(std::span<const std::byte> arrived, size_t most) const {
    const std::vector<std::byte> expected = data(most);
    if (arrived.size() != expected.size() ||
        std::memcmp(arrived.data(), expected.data(), expected.size()) != 0) {
        throw std::system_error{EBADMSG, std::generic_category(),
                                "wrong data in round " + std::to_string(round)};
    }
}

}  // namespace hawser::test

int main(int argc, char** argv) {
    using namespace hawser::test;
    const std::map<std::string, void (*)(Peer&)> kinds{
        {"connection", run_connection},   {"stream", run_stream},      {"messages", run_messages},
        {"blocks", run_blocks},           {"mesh", run_mesh},          {"rsocket", run_rsocket},
        {"one-way", run_one_way_rsocket}, {"datagrams", run_datagrams}};
    constexpr int first_kind = 6;
    if (argc <= first_kind || !std::all_of(argv + first_kind, argv + argc,
                                           [&](const char* name) { return kinds.contains(name); })) {
        std::fprintf(stderr, "usage: peer serve|call SERVER CLIENT FIRST_PORT STOP_FILE KIND...\n");
        return 2;
    }
    setvbuf(stdout, nullptr, _IOLBF, 0);
    std::vector<std::jthread> threads;
    for (int index = first_kind; index < argc; ++index) {
        Peer peer{.kind = argv[index],
                  .serves = std::strcmp(argv[1], "serve") == 0,
                  .server = argv[2],
                  .client = argv[3],
                  .port = static_cast<uint16_t>(std::stoi(argv[4]) + index - first_kind),
                  .stop_file = argv[5]};
        threads.emplace_back([&kinds, peer]() mutable {
            try {
                kinds.at(peer.kind)(peer);
                peer.say("ended cleanly");
            } catch (const std::system_error& error) {
                peer.say(std::string{"ended "} + strerrorname_np(error.code().value()) + ": " + error.what());
            }
        });
    }
}
