#include "preload/tcp/epoll.hpp"

#include <bit>

#include "common/base/c_edge.hpp"
#include "preload/libc.hpp"
#include "preload/tcp/hand_over.hpp"
#include "preload/tcp/rdma/attachment.hpp"
#include "preload/tcp/slots.hpp"
#include "preload/tcp/watches.hpp"
#include "preload/timeouts.hpp"

namespace hawser::preload::tcp {
namespace {

// The rings and the kernel take turns to go first, and so do the rings among themselves.
[[gnu::tls_model("initial-exec")]] thread_local bool kernel_goes_first = false;
[[gnu::tls_model("initial-exec")]] thread_local unsigned first_slot = 0;

// A longjmp leaves the count too high, which costs only needless wake-ups.
class Sleeper {
public:
    explicit Sleeper(EpollSet* set) : set_(set) { count(1); }
    ~Sleeper() { count(-1); }
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;

private:
    void count(int change) const {
        if (set_ != nullptr) {
            set_->sleepers += change;
        }
    }

    EpollSet* set_;
};

bool has_attached(const EpollSet& set) {
    return std::any_of(set.attached.begin(), set.attached.end(), [](const auto& word) { return word != 0; });
}

template <class Use>
void with_attached(unsigned slot, Use use) {
    if (TcpRecord* found = attached_sockets[slot]) {
        if (const LockedSocket socket{{found, found->generation}};
            socket && socket->attachment != nullptr && socket->attachment->slot() == slot) {
            use(*socket);
        }
    }
}

// Calls `visit` with the slots of the set's attached sockets, from `first` round, until it returns false.
template <class Visit>
void for_each_slot(const EpollSet& set, unsigned first, Visit visit) {
    for (unsigned passed = 0; passed < most_attachments;) {
        const unsigned slot = (first + passed) % most_attachments;
        const uint64_t rest = set.attached[slot / 64] >> (slot % 64);
        if (rest % 2 != 0 && !visit(slot)) {
            return;
        }
        passed += rest % 2 != 0 ? 1 : std::min<unsigned>(std::countr_zero(rest), 64 - (slot % 64));
    }
}

int collect(const EpollSet& set, epoll_event* events, int room) {
    int count = 0;
    for_each_slot(set, first_slot, [&](unsigned slot) {
        if (count == room) {
            first_slot = slot;
            return false;
        }
        with_attached(slot, [&](TcpRecord& socket) {
            if (const auto event =
                    socket.attachment->advance() ? pending_event(socket, set, true) : std::nullopt) {
                events[count++] = *event;
            }
        });
        return true;
    });
    return count;
}

bool any_is_ready(const EpollSet& set, bool arm) {
    bool ready = false;
    for_each_slot(set, 0, [&](unsigned slot) {
        with_attached(slot, [&](TcpRecord& socket) {
            if (arm) {
                socket.attachment->arm();
            }
            ready = socket.attachment->advance() && pending_event(socket, set, false);
        });
        return !ready;
    });
    return ready;
}

// Returns how many of the events are the program's.
int take_out_tags(const EpollSet* set, epoll_event* events, int count) {
    int kept = 0;
    for (const epoll_event& event : std::span{events, static_cast<size_t>(count)}) {
        if (const std::optional<Tag> tag = Tag::decode(event.data.u64); !tag) {
            events[kept++] = event;
        } else if (set != nullptr) {
            with_attached(tag->slot, [&](TcpRecord& socket) { note_tag(socket, *set, *tag); });
        }
    }
    return kept;
}

base::Result<int> wait_once(int epfd, EpollSet& set, epoll_event* events, int room, base::Deadline deadline,
                            const sigset_t* mask) {
    const bool ready_unseen = std::exchange(kernel_goes_first, false);
    if (const int count = ready_unseen ? 0 : collect(set, events, room); count > 0) {
        kernel_goes_first = true;
        return count;
    }
    int count = 0;
    {
        const Sleeper sleeper{&set};
        int timeout = deadline.poll_timeout();
        if (timeout != 0 && ((ready_unseen && any_is_ready(set, false)) || any_is_ready(set, true))) {
            timeout = 0;
        } else if (has_attached(set) && (timeout < 0 || timeout > longest_sleep.count())) {
            timeout = longest_sleep.count();
        }
        count = HAWSER_TRY(base::from_syscall(libc::epoll_pwait(epfd, events, room, timeout, mask)));
    }
    count = take_out_tags(&set, events, count);
    return count + collect(set, events + count, room - count);
}

base::Result<int> wait_until(int epfd, epoll_event* events, int room, base::Deadline deadline,
                             const sigset_t* mask) {
    const SignalsSeen signals;
    for (;;) {
        EpollSet* set = find_set(epfd);
        const int count = set != nullptr
                              ? HAWSER_TRY(wait_once(epfd, *set, events, room, deadline, mask))
                              : take_out_tags(nullptr, events,
                                              HAWSER_TRY(base::from_syscall(libc::epoll_pwait(
                                                  epfd, events, room, deadline.poll_timeout(), mask))));
        if (count > 0 || deadline.expired()) {
            return count;
        }
        if (signals.any()) {
            return base::Errno{EINTR};
        }
    }
}

}  // namespace

int wait_on_epoll(int epfd, epoll_event* events, int room, const timespec* timeout, const sigset_t* mask,
                  Callback<int()> plain) {
    const int saved = errno;
    EpollSet* set = find_set(epfd);
    const base::Result<base::Deadline> deadline = deadline_from(timeout);
    if (set == nullptr || !has_attached(*set) || events == nullptr || room <= 0 || !deadline) {
        // A socket may be attached during this sleep, and its tag then ends it.
        const int count = [&] {
            const Sleeper sleeper{set};
            return plain();
        }();
        if (count <= 0 || !tags_exist) {
            return count;
        }
        if (const int kept = take_out_tags(set, events, count); kept > 0) {
            errno = saved;
            return kept;
        }
    }
    const base::Result<int> count = wait_until(epfd, events, room, *deadline, mask);
    errno = saved;
    return base::to_c(count);
}

int control_epoll(int epfd, int operation, int fd, epoll_event* event, Callback<int()> plain) {
    if (operation == EPOLL_CTL_ADD) {
        keep_set_on_tcp(fd, "its epoll set is in another set");
    }
    const SocketRef ref = find_socket(fd);
    if (!ref) {
        return plain();
    }
    const int saved = errno;
    std::optional<base::Result<int>> result;
    if (EpollSet* set = find_set(epfd)) {
        if (const LockedSocket socket{ref}) {
            result = control_watch(*socket, *set, epfd, operation, fd, event);
        }
    }
    errno = saved;
    if (result) {
        return base::to_c(*result);
    }
    keep_on_tcp(ref, "it is in epoll sets in a way that we don't follow");
    return plain();
}

void keep_set_on_tcp(int epfd, const char* why) {
    EpollSet* set = find_set(epfd);
    if (set == nullptr) {
        return;
    }
    const uint32_t generation = set->generation;
    {
        const Guard table_lock{table_mutex};
        if (set->generation != generation || table.find(epfd)->set != set) {
            return;
        }
        for (const int fd : set->fds.all()) {
            table.find(fd)->set = nullptr;  // so that no socket joins meanwhile
        }
    }
    for_each_socket([&](int /*fd*/, SocketRef ref) {
        const auto is_member = [&] {
            const LockedSocket socket{ref};
            return socket && std::any_of(socket->watches.begin(), socket->watches.end(),
                                         [&](const EpollMembership& watch) {
                                             return watch.is_used() && watch.set == set;
                                         });
        };
        if (is_member()) {
            keep_on_tcp(ref, why);
        }
    });
    const Guard table_lock{table_mutex};
    set->fds = {};
    erase(*set);
}

void close_set(int epfd) {
    const int saved = errno;
    const Guard table_lock{table_mutex};
    Slot& slot = *table.find(epfd);
    EpollSet* set = slot.set;
    if (set != nullptr && set->fds.all().size() == 1) {
        for_each_slot(*set, 0, [&](unsigned member) {
            with_attached(member, [&](TcpRecord& socket) { drop_watches(socket, *set); });
            return true;
        });
        erase(*set);
    } else if (set != nullptr) {
        set->fds.remove(epfd);
        slot.set = nullptr;
        // A thread that has just read the old number is done with it once we have had its socket's lock.
        for_each_slot(*set, 0, [](unsigned member) {
            with_attached(member, [](TcpRecord& /*socket*/) {});
            return true;
        });
    }
    errno = saved;
}

}  // namespace hawser::preload::tcp
