// page_store serve ADDR:PORT           keeps 256 pages for its clients, and serves them from four threads
// page_store HOST:PORT SHELF ROUNDS    puts new pages on one of eight shelves, gets them back, and compares
//
// A client offers its memory and names pages, and the server moves them. So no client can reach the pool.
#include <cstdio>
#include <cstring>
#include <hawser/messages.hpp>
#include <numeric>
#include <thread>
using namespace std::chrono_literals;

constexpr std::size_t page_size = 16 << 10;
constexpr std::size_t shelves = 8;
constexpr std::size_t batch_pages = 32;
constexpr std::uint32_t offer_name = 1;

struct Order {
    std::uint64_t puts;
    std::array<std::uint64_t, batch_pages> store_pages;
    std::array<std::uint64_t, batch_pages> client_pages;
};

static hawser::Task<> serve_client(hawser::Loop& loop, hawser::LinkRequest request,
                                   std::span<std::byte> pool) try {
    hawser::Messages client = (co_await hawser::Messages::accept(loop, std::move(request))).value();
    const hawser::RemoteHandle memory = (co_await client.find_offer(offer_name, 10s)).value();
    for (;;) {
        const hawser::Result<hawser::Message> message = co_await client.receive(hawser::forever);
        if (!message || message->size() != sizeof(Order)) {
            co_return;
        }
        Order order{};
        std::memcpy(&order, message->data(), sizeof order);

        // The library checks each page's number. The client gets the note once all have landed.
        const hawser::PageList pages{order.store_pages, order.client_pages, page_size};
        auto moving = order.puts != 0 ? client.read_pages(pool, memory, pages, 10s, "done")
                                      : client.write_pages(pool, memory, pages, 10s, "done");
        if (const hawser::Result<> moved = co_await moving; !moved) {
            std::fprintf(stderr, "a batch ended after %zu pages: %s\n", moved.error().entries_done(),
                         moved.error().message().c_str());
            co_return;
        }
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "a client was lost: %s\n", error.what());
}

static hawser::Task<> take_clients(hawser::Loop& loop, const hawser::LinkListener& listener,
                                   std::span<std::byte> pool) try {
    for (;;) {
        loop.spawn(serve_client(loop, (co_await listener.next(loop, hawser::forever)).value(), pool));
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
}

static void serve(const char* address) {
    const hawser::MemoryGroup group;
    const hawser::SharedRegion pool = group.allocate(shelves * batch_pages * page_size).value();
    hawser::Loop loop;
    auto listener =
        hawser::LinkListener::listen(loop, address, 10s, hawser::LinkOptions{}.memory(group)).get();

    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
        thread = std::jthread{[&] {
            hawser::Loop own_loop;
            own_loop.run(take_clients(own_loop, listener, pool.bytes()));
            loop.stop();
        }};
    }
    loop.run();  // until the listener fails
    listener.close();
}

static bool call(const char* target, std::uint64_t shelf, std::uint64_t rounds) {
    const hawser::MemoryGroup group;
    const hawser::SharedRegion memory = group.allocate(2 * batch_pages * page_size).value();
    const std::span<std::byte> sent = memory.bytes().first(memory.size() / 2);
    const std::span<std::byte> fetched = memory.bytes().last(memory.size() / 2);

    hawser::Loop loop;
    auto server = hawser::Messages::connect(loop, target, 10s, hawser::LinkOptions{}.memory(group)).get();
    hawser::Region region = server.expose(memory.bytes(), hawser::RemoteAccess::read_write).value();
    server.offer(offer_name, region).value();

    for (std::uint64_t round = 0; round < rounds; ++round) {
        const std::span words{reinterpret_cast<std::uint64_t*>(sent.data()), sent.size() / 8};
        std::iota(words.begin(), words.end(), (round * shelves + shelf) << 32);
        for (const bool puts : {true, false}) {
            Order order{puts ? 1U : 0U, {}, {}};
            for (std::size_t index = 0; index < batch_pages; ++index) {
                order.store_pages[index] = index * shelves + shelf;
                order.client_pages[index] = puts ? index : batch_pages + index;
            }
            server.send(hawser::Bytes::of(order), 10s).get();
            server.receive(30s).get();
        }
        if (std::memcmp(sent.data(), fetched.data(), sent.size()) != 0) {
            std::fprintf(stderr, "other pages came back\n");
            return false;
        }
        std::printf("%zu pages came back whole\n", batch_pages);
        std::fflush(stdout);
    }
    server.revoke(region).get();  // from here on, the server can't touch the memory
    server.close(10s).get();
    return true;
}

int main(int argc, char** argv) try {
    if (argc == 3 && std::strcmp(argv[1], "serve") == 0) {
        serve(argv[2]);
        return 1;
    }
    if (argc == 4) {
        return call(argv[1], std::stoull(argv[2]), std::stoull(argv[3])) ? 0 : 1;
    }
    std::fprintf(stderr, "usage: page_store serve ADDR:PORT, or page_store HOST:PORT SHELF ROUNDS\n");
    return 2;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
