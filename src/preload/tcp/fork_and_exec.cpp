#include "preload/tcp/fork_and_exec.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/threads/first_use.hpp"
#include "librdmacm/api/private.h"
#include "preload/libc.hpp"
#include "preload/settings.hpp"
#include "preload/tcp/hand_over.hpp"
#include "preload/tcp/rdma/attachment.hpp"
#include "preload/tcp/rdma/keeper.hpp"
#include "preload/tcp/rdma/own_descriptors.hpp"
#include "preload/tcp/socket_counts.hpp"

namespace hawser::preload::tcp {
namespace {

constexpr const char* goes_to_program = "it goes to another program";

enum class Phase { unstarted, active, inactive };

std::atomic<Phase> phase{Phase::unstarted};
std::atomic<const char*> why_barred{nullptr};
std::atomic<pid_t> owner{0};

// In raw memory, since a thread-local destructor would be registered with malloc.
[[gnu::tls_model("initial-exec")]] alignas(OwnWork) thread_local std::byte
    inside_fork_memory[sizeof(OwnWork)];
[[gnu::tls_model("initial-exec")]] thread_local OwnWork* inside_fork = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local unsigned keeper_holds = 0;  // a signal handler may fork too

// Visits each socket once, however many descriptors it has. Needs the table's lock.
template <class Visit>
void for_each_record(Visit visit) {
    for_each_socket([&](int fd, SocketRef ref) {
        if (ref.socket->fds.first() == fd) {
            visit(*ref.socket);
        }
    });
}

// No lock is held across the fork: other libraries' handlers may wait for threads that need ours.
void before_fork() {
    if (inside_depth != 0) {
        return;
    }
    inside_fork = new (inside_fork_memory) OwnWork;
    {
        const Guard table_lock{table_mutex};
        ++forks_under_way;
        for_each_record([](TcpRecord& socket) {
            const Guard lock{socket.mutex};
            socket.holders.add_child();
            if (socket.attachment == nullptr && std::exchange(socket.request, 0) != 0) {
                keeper::wake();
            }
        });
    }
    hand_over_all("the process forks");
}

void after_fork() {
    if (OwnWork* inside = std::exchange(inside_fork, nullptr)) {
        --forks_under_way;
        inside->~OwnWork();
    }
}

// The parent's other threads are gone, with whatever calls they were in and whatever locks they held.
void after_fork_in_child() {
    if (inside_fork == nullptr) {
        return;
    }
    const int saved = errno;
    owner = is_active() ? ::getpid() : 0;
    forks_under_way = 1;
    unlock_in_child(gate_mutex);
    keeper::forget_parent();
    close_parents_descriptors();
    reset_table_in_child();
    forget_parents_counters();
    errno = saved;
    after_fork();
}

// Before most other libraries' handlers, so that ours are the last to run before a fork and the first after
// it.
[[gnu::constructor]] void watch_forks() {
    if (::pthread_atfork(before_fork, after_fork, after_fork_in_child) != 0) {
        why_barred = "memory ran out";
    }
}

// This runs before librdmacm's fork handler, whose locks the keeper may need in order to leave its gate. The
// wait is limited, since the keeper may also need a lock that this thread holds.
void hold_keeper_for_fork() {
    if (inside_depth != 0) {
        return;
    }
    const OwnWork inside;
    hand_over_all("the process forks");
    ++keeper_holds;
    ++forks_copying;
    for (const moving::Time limit = now() + longest_hold_for_fork; now() < limit; keeper::nap()) {
        if (const std::unique_lock gate{gate_mutex, std::try_to_lock}) {
            return;
        }
    }
}

void release_keeper() {
    if (keeper_holds != 0) {
        --keeper_holds;
        --forks_copying;
    }
}

void release_keeper_in_child() {
    keeper_holds = 0;
    forks_copying = 0;
}

Phase start() {
    if (settings().policy != Policy::prefer) {
        return Phase::inactive;
    }
    if (!host_has_rdma_cm()) {
        HAWSER_LOG(info, "preload: every connection stays on TCP: this host has no RDMA device");
        return Phase::inactive;
    }
    owner = ::getpid();
    const bool registered =
        hawser_watch_forks(hold_keeper_for_fork, release_keeper, release_keeper_in_child) == 0 &&
        ::at_quick_exit(before_exit) == 0;
    return registered ? Phase::active : Phase::inactive;
}

void give_away_inheritable(const posix_spawn_file_actions_t* actions) {
    const int saved = errno;
    for_each_socket([&](int fd, SocketRef ref) {
        if (libc::fcntl(fd, F_GETFD) == 0 ||
            (actions != nullptr && table.find(fd)->spawn_actions == actions)) {
            keep_on_tcp(ref, goes_to_program);
        }
    });
    errno = saved;
}

template <class Change>
void change_holders(Change change) {
    const Guard table_lock{table_mutex};
    for_each_record([&](TcpRecord& socket) {
        const Guard lock{socket.mutex};
        change(socket.holders);
    });
}

[[gnu::destructor]] void at_exit() {
    before_exit();
}

}  // namespace

bool gets_record(int domain, int type, int protocol) {
    if ((domain != AF_INET && domain != AF_INET6) || type != SOCK_STREAM || inside_depth != 0 ||
        why_barred != nullptr) {
        return false;
    }
    if (phase == Phase::unstarted && !may_be_in_handler()) {
        const OwnWork inside;
        const int saved = errno;
        (void)base::guarded([] {
            base::at_first_use([] {
                phase = start();
                return &phase;
            });
            return base::Status{};
        });
        errno = saved;
    }
    return is_active() && settings().config.selects(program_invocation_short_name, domain, type, protocol);
}

bool may_need_sets() {
    return inside_depth == 0 && why_barred == nullptr &&
           (is_active() ||
            (phase == Phase::unstarted && expected_policy() == Policy::prefer && host_has_rdma_cm()));
}

bool is_active() {
    return phase == Phase::active;
}

bool is_vfork_child() {
    return is_active() && owner != ::getpid();
}

// Afterwards we make no system call of our own, since a seccomp filter might forbid it.
void keep_process_on_tcp(const char* why) {
    if (inside_depth != 0 || why_barred != nullptr || is_vfork_child() ||
        why_barred.exchange(why) != nullptr) {
        return;
    }
    if (phase != Phase::inactive && expected_policy() == Policy::prefer) {
        HAWSER_LOG(info, "preload: every connection stays on TCP from now on: %s", why);
    }
    const keeper::Suspension suspension{why};
    for_each_socket([&](int /*fd*/, SocketRef ref) { keep_on_tcp(ref, why); });
    phase = Phase::inactive;
    stop_counting_for_good();
}

long unusual_fork(uint64_t flags, Callback<long()> call) {
    if (inside_depth != 0 || (flags & CLONE_THREAD) != 0) {
        return call();
    }
    if ((flags & CLONE_FILES) != 0) {
        keep_process_on_tcp("another process shares its descriptors");
    }
    {
        const keeper::Suspension suspension{"the process forks"};
        give_up_counters_descriptor();
        for_each_socket(
            [](int /*fd*/, SocketRef ref) { keep_on_tcp(ref, "another process holds the socket, or may"); });
    }
    const long child = call();
    if (child != 0) {
        resume_counting();
    }
    return child;
}

void note_parent_ended() {
    change_holders([](Holders& holders) { holders.leave(); });
}

int exec_program(Callback<int()> call) {
    if (!is_active() || inside_depth != 0) {
        return call();
    }
    if (is_vfork_child()) {
        hand_over_all(goes_to_program);
        give_away_inheritable(nullptr);
        return call();
    }
    const keeper::Suspension suspension{"the process runs another program"};
    give_away_inheritable(nullptr);
    change_holders([](Holders& holders) { holders.leave(); });
    const int result = call();
    change_holders([](Holders& holders) { holders.come_back(); });
    return result;
}

void before_spawn(const posix_spawn_file_actions_t* actions) {
    if (is_active() && inside_depth == 0) {
        hand_over_all("the process starts another program");
        give_away_inheritable(actions);
    }
}

void note_spawn_duplicate(const posix_spawn_file_actions_t* actions, int fd) {
    keep_on_tcp(fd, goes_to_program);
    if (may_need_sets()) {
        const Guard table_lock{table_mutex};
        if (Slot* slot = table.make(fd)) {
            slot->spawn_actions = actions;  // the number may be a socket's by the time that they are used
        }
    }
}

// Other threads and later destructors may still use the sockets, and do so over TCP.
void before_exit() {
    constexpr const char* why = "the process ends";
    if (!is_active() || inside_depth != 0 || is_vfork_child() || why_barred.exchange(why) != nullptr) {
        return;
    }
    const OwnWork inside;
    hand_over_all(why, Purpose::close);
    for_each_socket([&](int /*fd*/, SocketRef ref) {
        with_plain_socket(
            ref, why,
            [](TcpRecord& socket) {
                socket.holders.leave();
                erase(socket);
            },
            Purpose::close);
    });
}

}  // namespace hawser::preload::tcp
