// page-writes ADDRESS PAGES: writes that many scattered pages of 16 KiB in one batch, to a child process.
// Under callgrind --collect-atstart=no only the batch is counted.
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <cstdio>
#include <cstdlib>
#include <hawser/messages.hpp>

using namespace hawser;
using namespace std::chrono_literals;

int main(int argc, char** argv) {
    constexpr size_t page = 16 << 10;
    constexpr size_t pool_pages = 128;
    if (argc != 3) {
        return 2;
    }
    const std::string address = std::string{argv[1]} + ":7499";
    std::array<int, 2> listening{};
    char sign = 0;
    if (pipe(listening.data()) != 0) {
        return 1;
    }
    const bool serves = fork() == 0;
    const MemoryGroup group{MemoryGroup::Trust::peers};
    const SharedRegion pool = *group.allocate(pool_pages * page);
    LinkOptions options;
    options.memory(group).peer_timeout(60s);
    Loop loop;
    if (serves) {
        MessageListener listener = Messages::listen(loop, address, 60s, options).get();
        close(listening[1]);
        Messages link = listener.accept(60s).get();
        Region region = *link.expose(pool.bytes(), RemoteAccess::write);
        *link.offer(1, region);
        link.closed(600s).get();
        _exit(0);
    }
    close(listening[1]);
    if (read(listening[0], &sign, 1) != 0) {
        return 1;
    }
    Messages link = Messages::connect(loop, address, 60s, options).get();
    const RemoteHandle handle = link.find_offer(1, 60s).get();
    std::vector<uint64_t> local(strtoul(argv[2], nullptr, 10));
    std::vector<uint64_t> remote(local.size());
    for (size_t index = 0; index < local.size(); ++index) {
        local[index] = index * 37 % pool_pages;
        remote[index] = index * 91 % pool_pages;
    }
    const Clock::time_point start = Clock::now();
    CALLGRIND_TOGGLE_COLLECT;
    link.write_pages(pool.bytes(), handle, {local, remote, page}, 600s).get();
    CALLGRIND_TOGGLE_COLLECT;
    std::printf("%.1f MiB/s\n", static_cast<double>(local.size() * page) / (1 << 20) /
                                    std::chrono::duration<double>(Clock::now() - start).count());
    link.close(60s).get();
    int status = 0;
    return wait(&status) > 0 && status == 0 ? 0 : 1;
}
