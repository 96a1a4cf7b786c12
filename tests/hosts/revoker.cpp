// revoker own ADDR:PORT MILLISECONDS|unfenced STOP_FILE    offers memory, revokes it on the writer's word,
// and
//                                                          then keeps a pattern there until the file exists
// revoker write ADDR:PORT goes-on|stops                    writes to it until that fails
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <hawser/messages.hpp>

using namespace hawser;
using namespace std::chrono_literals;

namespace {

constexpr size_t page = 4096;
constexpr size_t pages = 256;

void own(Loop& loop, const LinkOptions& options, std::span<std::byte> pool, char** arguments) {
    MessageListener listener = Messages::listen(loop, arguments[0], 60s, options).get();
    std::puts("listening");
    Messages link = listener.accept(60s).get();
    Region region = *link.expose(pool, RemoteAccess::write);
    *link.offer(1, region);
    link.receive(60s).get();

    const bool fenced = std::string_view{arguments[1]} != "unfenced";
    auto revoking = link.revoke(region, fenced ? std::chrono::milliseconds{std::stoi(arguments[1])} : 60s);
    if (fenced) {
        revoking.get();
    }
    std::ranges::fill(pool, std::byte{2});
    std::puts(link.is_open() ? "revoked with the link open" : "revoked with the link ended");
    while (access(arguments[2], F_OK) != 0) {
        loop.run(100ms);
    }
    std::puts(static_cast<size_t>(std::ranges::count(pool, std::byte{2})) == pool.size()
                  ? "the pattern is whole"
                  : "the pattern is spoilt");
}

void keep_writing(Loop& loop, const LinkOptions& options, std::span<std::byte> pool, char** arguments) {
    std::ranges::fill(pool, std::byte{1});
    std::vector<PageRange> entries(pages);
    for (size_t index = 0; index < pages; ++index) {
        entries[index] = {0, index * page, page};
    }
    Messages link = Messages::connect(loop, arguments[0], 60s, options).get();
    const RemoteHandle handle = link.find_offer(1, 60s).get();
    link.send("now", 60s).get();
    auto writing = link.write_pages(pool, handle, entries, 60s);
    if (std::string_view{arguments[1]} == "stops") {
        raise(SIGSTOP);
    }
    Result<> written = writing.wait();
    while (written) {
        written = link.write_pages(pool, handle, entries, 60s).wait();
    }
    std::printf("refused: %s\n", written.error().message().c_str());
    (void)link.closed(60s).wait();
}

}  // namespace

int main(int argc, char** argv) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    if (argc < 4) {
        return 2;
    }
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(pages * page);
    Loop loop;
    (argc == 5 ? own : keep_writing)(loop, LinkOptions{}.memory(group).peer_timeout(30s), pool.bytes(),
                                     argv + 2);
}
