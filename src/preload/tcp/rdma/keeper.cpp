#include "preload/tcp/rdma/keeper.hpp"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/threads/quiet_thread.hpp"
#include "preload/libc.hpp"
#include "preload/tcp/fork_and_exec.hpp"
#include "preload/tcp/hand_over.hpp"
#include "preload/tcp/move_log.hpp"
#include "preload/tcp/policy.hpp"
#include "preload/tcp/rdma/keeper_loop.hpp"

namespace hawser::preload::tcp::keeper {
namespace {

// The keeper may need a lock of malloc's that the handler's thread holds.
constexpr std::chrono::seconds limit_in_handler{10};

[[gnu::tls_model("initial-exec")]] thread_local pid_t last_served_child = 0;

// Needs the mailbox's lock.
void ring() {
    const uint64_t once = 1;
    const int saved = errno;
    if (mailbox.bell >= 0) {
        libc::syscall(SYS_write, mailbox.bell, &once, sizeof once);  // no cancellation point
    }
    errno = saved;
}

}  // namespace

void nap() {
    const timespec moment{0, 200'000};
    libc::syscall(SYS_nanosleep, &moment, nullptr);
}

uint32_t ask_to_move(TcpRecord& socket, bool may_start_thread) {
    const base::CancelShield shield;
    const Guard lock{mailbox.mutex};
    if (mailbox.suspensions > 0 || mailbox.request_count == mailbox.requests.size() ||
        (!mailbox.running && !may_start_thread)) {
        return 0;
    }
    if (!mailbox.running && !base::start_quiet_thread(run)) {
        report_stay(socket, "the process may not start a thread");
        back_off(socket, Setback::failure);
        return 0;
    }
    mailbox.running = true;
    mailbox.last_request += mailbox.last_request == UINT32_MAX ? 2 : 1;
    mailbox.requests[mailbox.request_count++] = {{&socket, socket.generation}, mailbox.last_request};
    ring();
    return mailbox.last_request;
}

void wake() {
    if (!is_keeper) {
        const Guard lock{mailbox.mutex};
        ring();
    }
}

bool is_running() {
    return mailbox.running;
}

void hand_over_for_child() {
    const uint32_t asked = ++mailbox.hand_overs_asked;
    // Later the child may have closed the bell, and the keeper finds the request at its next tick.
    if (const pid_t child = ::getpid(); std::exchange(last_served_child, child) != child) {
        wake();
    }
    while (mailbox.running && static_cast<int32_t>(asked - mailbox.hand_overs_done) > 0) {
        nap();
    }
}

Suspension::Suspension(const char* why) : engaged_(inside_depth == 0 && is_active() && !is_vfork_child()) {
    if (!engaged_) {
        return;
    }
    const int saved = errno;
    const moving::Time limit = may_be_in_handler() ? now() + limit_in_handler : moving::Time::max();
    const OwnWork inside;
    {
        const Guard lock{mailbox.mutex};
        ++mailbox.suspensions;
        mailbox.why_suspended = why;
        ring();
    }
    hand_over_all(why);
    // Some calls, such as unshare, need the thread to be gone altogether.
    while (now() < limit &&
           (mailbox.running || (mailbox.thread != 0 && ::tgkill(::getpid(), mailbox.thread, 0) == 0))) {
        nap();
    }
    mailbox.thread = mailbox.running ? mailbox.thread.load() : 0;
    errno = saved;
}

Suspension::~Suspension() {
    mailbox.suspensions -= engaged_ ? 1 : 0;
}

void forget_parent() {
    unlock_in_child(mailbox.mutex);
    mailbox.request_count = 0;
    mailbox.bell = -1;
    mailbox.running = false;
    mailbox.thread = 0;
    mailbox.suspensions = 0;
    mailbox.hand_overs_done = mailbox.hand_overs_asked.load();
}

}  // namespace hawser::preload::tcp::keeper
