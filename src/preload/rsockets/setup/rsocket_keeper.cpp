#include "preload/rsockets/setup/rsocket_keeper.hpp"

#include <pthread.h>
#include <rdma/rsocket.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "common/base/c_edge.hpp"
#include "common/base/log.hpp"
#include "common/base/threads/quiet_thread.hpp"
#include "preload/rsockets/lock.hpp"
#include "preload/rsockets/mixed_epoll_set.hpp"
#include "preload/rsockets/records.hpp"

namespace hawser::preload::rsockets::keeper {
namespace {

constexpr std::chrono::seconds idle_life{1};
constexpr int events_per_turn = 64;

struct Errand {
    SocketPtr socket;
    Step step = nullptr;
    std::vector<int> fds;
    base::Deadline due = base::Deadline::never();
};

// One life of the thread, which frees this as it ends.
struct Shift {
    base::Fd set;       // for changes; dismiss() closes it
    base::Fd waits_on;  // a duplicate, whose number stays ours until the thread has woken
    base::Fd bell;
    std::map<SocketRecord*, Errand> errands;
};

Shift* current_shift = nullptr;
std::atomic<int> dismissed_shifts{0};

void run_errand(Shift& shift, SocketRecord* key) {
    const auto found = shift.errands.find(key);
    if (found == shift.errands.end()) {
        return;
    }
    const SocketPtr socket = found->second.socket;
    const Step step = found->second.step;
    forget(*socket);
    const base::Status done = base::guarded([&] {
        step(*socket);
        return base::Status{};
    });
    if (!done) {
        HAWSER_LOG(error, "preload: out of memory while setting a socket up");
    }
}

base::Deadline run_due_errands(Shift& shift) {
    for (auto next = shift.errands.begin(); next != shift.errands.end();) {
        SocketRecord* key = next->first;
        if (next->second.due.expired()) {
            run_errand(shift, key);
        }
        next = shift.errands.upper_bound(key);
    }
    base::Deadline soonest = base::Deadline::never();
    for (const auto& [key, errand] : shift.errands) {
        soonest = std::min(soonest, errand.due);
    }
    return shift.errands.empty() ? base::Deadline::after(idle_life) : soonest;
}

void work(Shift* shift) {
    ::pthread_setname_np(::pthread_self(), "hawser-preload");
    epoll_event events[events_per_turn];
    base::Deadline due = base::Deadline::after(idle_life);
    for (;;) {
        const int count = ::repoll_wait(shift->waits_on.get(), events, events_per_turn, due.poll_timeout());
        const bool broken = count < 0 && errno != EINTR;
        const Lock lock;
        if (current_shift == shift && (broken || (count == 0 && shift->errands.empty()))) {
            dismiss();
        }
        if (current_shift != shift) {
            delete shift;
            --dismissed_shifts;
            return;
        }
        for (int index = 0; index < count; ++index) {
            if (eventfd_t rings = 0; events[index].data.ptr == nullptr) {
                ::eventfd_read(shift->bell.get(), &rings);
            }
            run_errand(*shift, static_cast<SocketRecord*>(events[index].data.ptr));
        }
        due = run_due_errands(*shift);
    }
}

base::Status start_shift() {
    auto shift = std::make_unique<Shift>();
    shift->set = HAWSER_TRY(own_descriptor(::epoll_create1(EPOLL_CLOEXEC)));
    shift->waits_on = HAWSER_TRY(own_duplicate(shift->set.get()));
    shift->bell = HAWSER_TRY(own_descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    epoll_event ring{EPOLLIN, {}};
    HAWSER_TRY(base::from_syscall(::repoll_ctl(shift->set.get(), EPOLL_CTL_ADD, shift->bell.get(), &ring)));
    HAWSER_TRY(base::start_quiet_thread([started = shift.get()] { work(started); }));
    current_shift = shift.release();
    return {};
}

base::Result<Errand*> errand_for(SocketRecord& socket, Step step) {
    if (current_shift == nullptr) {
        HAWSER_TRY(start_shift());
    }
    Errand& errand = current_shift->errands[&socket];
    errand.socket = socket.shared_from_this();
    errand.step = step;
    return &errand;
}

}  // namespace

base::Status await_descriptor(SocketRecord& socket, int fd, uint32_t events, Step step) {
    HAWSER_TRY(errand_for(socket, step))->fds.push_back(fd);
    epoll_event event{events, {.ptr = &socket}};
    HAWSER_TRY(base::from_syscall(::repoll_ctl(current_shift->set.get(), EPOLL_CTL_ADD, fd, &event)));
    return {};
}

base::Status await_time(SocketRecord& socket, std::chrono::milliseconds pause, Step step) {
    Errand* errand = HAWSER_TRY(errand_for(socket, step));
    errand->due = std::min(errand->due, base::Deadline::after(pause));
    ::eventfd_write(current_shift->bell.get(), 1);
    return {};
}

void forget(SocketRecord& socket) {
    if (current_shift == nullptr) {
        return;
    }
    const auto errand = current_shift->errands.extract(&socket);
    if (errand.empty()) {
        return;
    }
    for (const int fd : errand.mapped().fds) {
        ::repoll_ctl(current_shift->set.get(), EPOLL_CTL_DEL, fd, nullptr);
    }
    if (current_shift->errands.empty()) {
        ::eventfd_write(current_shift->bell.get(), 1);  // starts its idle time
    }
}

void dismiss() {
    if (Shift* shift = std::exchange(current_shift, nullptr)) {
        ++dismissed_shifts;
        shift->errands.clear();
        ::eventfd_write(shift->bell.get(), 1);
        close_repoll(shift->set);
    }
}

void await_dismissed() {
    while (dismissed_shifts != 0) {
        ::usleep(100);
    }
}

void reset_in_child() {
    dismissed_shifts = 0;
    delete std::exchange(current_shift, nullptr);
}

}  // namespace hawser::preload::rsockets::keeper
