// stream serve ADDR:PORT    counts the bytes of one client, and offers it memory
// stream HOST:PORT TEXT     sends the text, and reads the server's memory
#include <cstdio>
#include <cstring>
#include <hawser/stream.hpp>
using namespace std::chrono_literals;

constexpr std::uint32_t motto_name = 1;

static void serve(hawser::Loop& loop, const char* address) {
    auto listener = hawser::Stream::listen(loop, address).get();
    hawser::Stream client = listener.accept(hawser::forever).get();

    hawser::Region motto = client.allocate(64, hawser::RemoteAccess::read).value();
    std::memcpy(motto.data(), "hold fast", 9);
    client.offer(motto_name, motto).value();

    std::array<std::byte, 4096> buffer{};
    std::size_t total = 0;
    while (const std::size_t got = client.receive(buffer, 10s).get()) {
        total += got;
    }
    client.send(std::to_string(total) + " bytes", 10s).get();
    client.close(10s).get();
}

static void call(hawser::Loop& loop, const char* target, const char* text) {
    hawser::Stream server = hawser::Stream::connect(loop, target).get();

    std::array<std::byte, 64> motto{};
    const hawser::RemoteRegion region = server.find_region(motto_name, 10s).get();
    server.read(motto, region, 0, 10s).get();
    std::printf("the motto is %s\n", hawser::Bytes{motto}.printable().c_str());

    server.send(text, 10s).get();
    server.shutdown(10s).get();
    std::array<std::byte, 64> answer{};
    while (const std::size_t got = server.receive(answer, 10s).get()) {
        std::printf("%s", hawser::Bytes{answer.data(), got}.printable().c_str());
    }
    server.close(10s).get();
    std::printf(" arrived\n");
}

int main(int argc, char** argv) try {
    if (argc != 3) {
        std::fprintf(stderr, "usage: stream serve ADDR:PORT, or stream HOST:PORT TEXT\n");
        return 2;
    }
    hawser::Loop loop;
    if (std::strcmp(argv[1], "serve") == 0) {
        serve(loop, argv[2]);
    } else {
        call(loop, argv[1], argv[2]);
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
