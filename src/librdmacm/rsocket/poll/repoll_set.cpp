#include "librdmacm/rsocket/poll/repoll_set.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "common/base/c_edge.hpp"
#include "common/base/scope_exit.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/service/lifetime.hpp"

namespace hawser::rsocket {
namespace {

// Our entries in the kernel's epoll have this in the upper half of their data, where no pointer or
// descriptor has it. Below come a flag for the doorbell, and the number of the socket or the set.
constexpr uint64_t cookie_tag = 0xF5A3'C96E;
constexpr uint64_t doorbell_flag = 1U << 31;

epoll_event cookie(uint64_t low) {
    return {.events = EPOLLIN, .data = {.u64 = cookie_tag << 32 | low}};
}

bool is_cookie(const epoll_event& event) {
    return event.data.u64 >> 32 == cookie_tag;
}

std::mutex adoption_mutex;

std::shared_ptr<RepollSet> existing_set(int epfd) {
    return std::static_pointer_cast<RepollSet>(table::find(epfd, Kind::set));
}

}  // namespace

class RepollSet::Member final : public Watcher {
public:
    Member(RepollSet& owner, int number, std::shared_ptr<Socket> watched, const epoll_event& event)
        : set(owner), fd(number), socket(std::move(watched)), wanted(event) {}

    void changed(Readiness now, uint32_t edges) override { set.on_change(*this, now, edges); }

    [[nodiscard]] uint32_t reportable() const {
        return spent ? 0 : state.events & (wanted.events | EPOLLERR | EPOLLHUP);
    }

    RepollSet& set;
    const int fd;
    const std::shared_ptr<Socket> socket;
    epoll_event wanted;
    Readiness state;
    bool spent = false;  // by EPOLLONESHOT
    bool queued = false;
    std::list<Member*>::iterator place;
};

base::Result<std::shared_ptr<RepollSet>> RepollSet::of(int epfd) {
    if (std::shared_ptr<RepollSet> set = existing_set(epfd)) {
        return set;
    }
    process::prepare();
    const std::lock_guard lock{adoption_mutex};
    if (std::shared_ptr<RepollSet> set = existing_set(epfd)) {
        return set;
    }
    PrivateFd doorbell = HAWSER_TRY(PrivateFd::eventfd(EFD_NONBLOCK));
    epoll_event entry = cookie(doorbell_flag | static_cast<uint32_t>(epfd));
    HAWSER_TRY(base::from_syscall(::epoll_ctl(epfd, EPOLL_CTL_ADD, doorbell.get(), &entry)));
    auto set = std::make_shared<RepollSet>(epfd, std::move(doorbell));
    table::insert(epfd, Kind::set, set);
    return set;
}

void RepollSet::forget_lock_after_fork() {
    new (&adoption_mutex) std::mutex;
}

base::Status RepollSet::control(int epfd, int operation, int fd, epoll_event* event) {
    if (const Kind kind = table::kind_of(fd); kind == Kind::ordinary || kind == Kind::set) {
        if (operation != EPOLL_CTL_DEL && event != nullptr && is_cookie(*event)) {
            return base::Errno{EINVAL};
        }
        HAWSER_TRY(base::from_syscall(::epoll_ctl(epfd, operation, fd, event)));
        return {};
    }
    if (operation != EPOLL_CTL_DEL && event == nullptr) {
        return base::Errno{EFAULT};
    }
    std::shared_ptr<Socket> socket = HAWSER_TRY(Socket::find(fd));
    const std::shared_ptr<RepollSet> set = HAWSER_TRY(of(epfd));
    const std::lock_guard lock{set->control_mutex_};
    switch (set->closed_ ? -1 : operation) {
        case EPOLL_CTL_ADD:
            return set->add(fd, std::move(socket), *event);
        case EPOLL_CTL_MOD:
            return set->modify(fd, *event);
        case EPOLL_CTL_DEL:
            return set->remove(fd);
        default:
            return base::Errno{set->closed_ ? EBADF : EINVAL};
    }
}

base::Status RepollSet::add(int fd, std::shared_ptr<Socket> socket, const epoll_event& wanted) {
    const auto member = std::make_shared<Member>(*this, fd, std::move(socket), wanted);
    std::list<Member*> node{member.get()};
    {
        const std::lock_guard lock{mutex_};
        if (!members_.emplace(fd, member).second) {
            return base::Errno{EEXIST};
        }
        member->place = node.begin();
        idle_.splice(idle_.end(), node);
    }
    base::ScopeExit undo{[&] { on_change(*member, {POLLNVAL, -1}, 0); }};
    member->socket->watch(*member, Watcher::everything);
    undo.dismiss();
    return {};
}

base::Status RepollSet::modify(int fd, const epoll_event& wanted) {
    std::unique_lock lock{mutex_};
    const auto found = members_.find(fd);
    if (found == members_.end()) {
        return base::Errno{ENOENT};
    }
    Member& member = *found->second;
    if (((wanted.events | member.wanted.events) & EPOLLEXCLUSIVE) != 0) {
        return base::Errno{EINVAL};
    }
    member.wanted = wanted;
    member.spent = false;
    set_queued(member, member.reportable() != 0);
    update_doorbell();
    return {};
}

base::Status RepollSet::remove(int fd) {
    std::unique_lock lock{mutex_};
    const auto found = members_.find(fd);
    if (found == members_.end()) {
        return base::Errno{ENOENT};
    }
    const std::shared_ptr<Member> member = found->second;
    lock.unlock();
    member->socket->unwatch(*member);
    return {};
}

void RepollSet::close() {
    const std::lock_guard one_change{control_mutex_};
    closed_ = true;
    std::unique_lock lock{mutex_};
    while (!members_.empty()) {
        const int fd = members_.begin()->first;
        lock.unlock();
        static_cast<void>(remove(fd));
        lock.lock();
    }
    // A duplicate of the descriptor may keep the epoll alive.
    ::epoll_ctl(epfd_, EPOLL_CTL_DEL, doorbell_.get(), nullptr);
}

void RepollSet::on_change(Member& member, Readiness now, uint32_t edges) {
    std::shared_ptr<Member> departed;
    const std::lock_guard lock{mutex_};
    follow_wake_fd(member, now.wake_fd);
    member.state = now;
    const uint32_t reportable = member.reportable();
    if (now.events == POLLNVAL) {
        set_queued(member, false);
        idle_.erase(member.place);
        departed = std::move(members_.extract(member.fd).mapped());
    } else if (reportable == 0 || (member.wanted.events & EPOLLET) == 0 || (edges & reportable) != 0) {
        set_queued(member, reportable != 0);
    }
    update_doorbell();
}

// If the kernel has no room for it, the service thread still finds the socket's news, a little later.
void RepollSet::follow_wake_fd(Member& member, int wake_fd) const {
    if (member.state.wake_fd == wake_fd) {
        return;
    }
    if (member.state.wake_fd >= 0) {
        ::epoll_ctl(epfd_, EPOLL_CTL_DEL, member.state.wake_fd, nullptr);
    }
    if (wake_fd >= 0) {
        epoll_event entry = cookie(static_cast<uint32_t>(member.fd));
        ::epoll_ctl(epfd_, EPOLL_CTL_ADD, wake_fd, &entry);
    }
}

void RepollSet::set_queued(Member& member, bool queued) {
    if (queued != std::exchange(member.queued, queued)) {
        std::list<Member*>& to = queued ? ready_ : idle_;
        to.splice(to.end(), queued ? idle_ : ready_, member.place);
    }
}

void RepollSet::update_doorbell() {
    if (rung_ == ready_.empty()) {
        rung_ = !rung_;
        rung_ ? doorbell_.ring() : doorbell_.silence();
    }
}

size_t RepollSet::collect(std::span<epoll_event> space) {
    const std::lock_guard lock{mutex_};
    const size_t count = std::min(space.size(), ready_.size());
    for (epoll_event& event : space.first(count)) {
        Member& member = *ready_.front();
        event = {member.reportable(), member.wanted.data};
        member.spent = (member.wanted.events & EPOLLONESHOT) != 0;
        set_queued(member, false);
        set_queued(member, (member.wanted.events & (EPOLLET | EPOLLONESHOT)) == 0);  // behind the others
    }
    update_doorbell();
    return count;
}

// Replaces our own entries among the kernel's events with what the rsockets have to report.
base::Result<size_t> RepollSet::translate(int epfd, std::span<epoll_event> space, size_t count) {
    std::shared_ptr<RepollSet> set = existing_set(epfd);
    size_t kept = 0;
    for (const epoll_event event : space.first(count)) {
        const auto number = static_cast<int>(event.data.u64 & (doorbell_flag - 1));
        if (!is_cookie(event)) {
            space[kept++] = event;
        } else if ((event.data.u64 & doorbell_flag) != 0) {
            set = existing_set(number);
        } else if (const std::shared_ptr<Descriptor> socket = table::find(number, Kind::socket)) {
            static_cast<Socket&>(*socket).on_wake_fd();
        }
    }
    return kept + (set ? set->collect(space.subspan(kept)) : 0);
}

base::Result<int> RepollSet::wait(int epfd, epoll_event* events, int capacity, base::Deadline deadline,
                                  const sigset_t* mask) {
    CallSignals signals{mask};
    // Through a duplicate of the set's descriptor, news shows only at the next look.
    for (int last_looks = 2; last_looks > 0; last_looks -= deadline.expired() ? 1 : 0) {
        const int count = HAWSER_TRY(sleep_in_epoll(epfd, events, capacity, deadline, signals.sleep_mask()));
        if (std::none_of(events, events + count, is_cookie)) {
            return count;
        }
        const size_t ready = HAWSER_TRY(base::guarded([&] {
            const Inside inside;
            return translate(epfd, {events, static_cast<size_t>(capacity)}, static_cast<size_t>(count));
        }));
        if (ready > 0) {
            return static_cast<int>(ready);
        }
        if (deadline.when() != at_once.when()) {
            HAWSER_TRY(signals.check());
        }
    }
    return 0;
}

}  // namespace hawser::rsocket
