// Each shortage gets a prompt, clear refusal, and service resumes afterwards.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>

#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

struct Service {
    explicit Service(const Options& options = {}) : listener(listen(loop, address, plenty, options).get()) {}

    void expect_to_serve() {
        auto connecting = connect(loop, address, plenty);
        auto next = listener.next(plenty);
        while (!next.ready_within(5ms)) {
            if (connecting.ready()) {
                connecting.get();  // it has failed, so no request will come
            }
        }
        Connection server = next.get().accept(plenty).get();
        Connection client = connecting.get();
        const Memory memory = *server.allocate(100);
        auto receiving = server.receive(memory.slice(50), plenty);
        client.send(fill(memory, "served"), plenty).get();
        assert_true(memory.slice(50, receiving.get()).chars() == "served");
    }

    Loop loop;
    std::string address = fresh_address();
    Listener listener;
};

void set_soft_limit(decltype(RLIMIT_NOFILE) which, rlim_t value) {
    rlimit limit{};
    assert_ok(getrlimit(which, &limit));
    limit.rlim_cur = value;
    assert_ok(setrlimit(which, &limit));
}

// Takes every descriptor that is left.
class DescriptorHog {
public:
    DescriptorHog() {
        set_soft_limit(RLIMIT_NOFILE, 100);
        for (int fd = 0; (fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0;) {
            held_.push_back(fd);
        }
    }
    ~DescriptorHog() { std::for_each(held_.begin(), held_.end(), close); }

    void give_one_back() {
        assert_false(held_.empty());
        close(held_.back());
        held_.pop_back();
    }

private:
    std::vector<int> held_;
};

}  // namespace

TEST(a_flood_of_requests_is_refused_past_the_backlog) {
    constexpr long backlog = 3;
    Service service{Options{}.backlog(backlog)};
    std::vector<Operation<Connection>> flood(60);
    for (auto& connecting : flood) {
        connecting = connect(service.loop, service.address, 50s);
    }
    // Were the kernel to drop them, three would come through every four seconds.
    for (const Stopwatch watch; flood.size() > backlog; service.loop.run(10ms)) {
        assert_in_range(watch.milliseconds(), 0, 20'000);
        std::erase_if(flood, [](Operation<Connection>& connecting) {
            return connecting.ready() &&
                   (expect_error(connecting.wait(), std::errc::connection_refused, "backlog is full"), true);
        });
    }
    assert_int_equal(flood.size(), backlog);
    std::vector<Connection> accepted(backlog);
    for (Connection& server : accepted) {
        server = service.listener.next(plenty).get().accept(plenty).get();
    }
    for (auto& connecting : flood) {
        connecting.get();
    }
    expect_error(service.listener.next(10ms).wait(), std::errc::timed_out, "no connection request");
    service.expect_to_serve();
}

// On RoCE they don't even confirm the accept. On iWARP, which needs no confirmation, they never send.
TEST(peers_that_say_nothing_cost_a_deadline_and_hold_up_nobody) {
    {
        Service service;
        Loop silent;
        std::vector<Operation<Connection>> peers(10);
        std::vector<Request> requests;
        for (auto& peer : peers) {
            peer = connect(silent, service.address, forever);
            auto next = service.listener.next(plenty);
            while (!next.ready_within(2ms)) {
                silent.process();
            }
            requests.push_back(next.get());
        }
        size_t dropped = 0;
        const auto greet = [](Request request, size_t& count) -> Task<> {
            const Until patience = 500ms;
            Result<Connection> client = co_await request.accept(patience);
            if (client) {
                const Result<size_t> greeting = co_await client->receive({}, patience);
                expect_error(greeting, std::errc::timed_out, "the deadline passed");
            } else {
                expect_error(client, std::errc::timed_out, "did not answer");
            }
            ++count;
        };
        for (Request& request : requests) {
            service.loop.spawn(greet(std::move(request), dropped));
        }
        service.expect_to_serve();
        assert_true(service.loop.finish(plenty) && dropped == peers.size());
        assert_int_equal(kernel_resources("qp"), peers.size());  // their own
        service.expect_to_serve();
    }
    expect_nothing_left();
}

TEST(every_step_that_needs_a_descriptor_says_so) {
    Service{}.expect_to_serve();
    const int descriptors = open_descriptors();
    int refusals = 0;
    for (DescriptorHog hog;; hog.give_one_back(), ++refusals) {
        try {
            Service{}.expect_to_serve();
            break;
        } catch (const Exception& failed) {
            expect_error(Result<>{failed.error()}, std::errc::too_many_files_open,
                         "no file descriptors left");
        }
    }
    assert_true(refusals >= 5);
    assert_true(eventually([&] { return open_descriptors() == descriptors; }));
}

TEST(a_listener_without_descriptors_rejects_and_then_serves) {
    Service service;
    Loop far;
    const Pair holds_the_clients_descriptors{far};
    auto connecting = connect(far, service.address, plenty);
    auto next = service.listener.next(plenty);
    while (!next.ready_within(2ms)) {
        far.process();
    }
    {
        const DescriptorHog hog;
        expect_error(next.get().accept(plenty).wait(), std::errc::too_many_files_open, "ulimit -n");
    }
    expect_error(connecting.wait(), std::errc::connection_refused);
    service.expect_to_serve();
}

TEST(running_out_of_locked_memory_harms_no_connection) {
    if (geteuid() == 0) {
        skip_test("root has no limit on locked memory");
    }
    set_soft_limit(RLIMIT_MEMLOCK, 1 << 20);
    Service service;
    Pair pair{service.loop};
    std::vector<Memory> held;
    Result<Memory> more = pair.server.allocate(64 << 10);
    for (; more; more = pair.server.allocate(64 << 10)) {
        held.push_back(*std::move(more));
        assert_in_range(held.size(), 1, 16);
    }
    expect_error(more, std::errc::not_enough_memory,
                 "locked-memory limit of 1 MiB is too low for 64 KiB more");
    auto receiving = pair.server.receive(held.back(), plenty);
    pair.client.send(fill(held.front(), "alive"), plenty).get();
    assert_int_equal(receiving.get(), 5);
    held.clear();
    service.expect_to_serve();
}
