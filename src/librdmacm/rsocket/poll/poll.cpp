#include "librdmacm/rsocket/poll/poll.hpp"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <vector>

#include "common/base/scope_exit.hpp"
#include "common/base/select_limit.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/poll/waker.hpp"
#include "librdmacm/rsocket/socket.hpp"

namespace hawser::rsocket {
namespace {

bool is_rsocket(int fd) {
    const Kind kind = table::kind_of(fd);
    return kind == Kind::socket || kind == Kind::inherited;
}

// One call of rpoll.
class MixedPoll {
public:
    explicit MixedPoll(std::span<pollfd> fds);

    base::Result<int> run(base::Deadline deadline, const sigset_t* mask);

private:
    struct Member {
        pollfd* asked;
        std::shared_ptr<Socket> socket;  // null if it is the parent process's, or just closed
    };

    int look_at_sockets();
    base::Result<int> ask_kernel(base::Deadline deadline, const sigset_t* mask);
    base::Result<int> sleep(base::Deadline deadline, const sigset_t* mask);

    std::array<std::byte, 1024> small_;  // so that a small poll allocates nothing
    std::pmr::monotonic_buffer_resource memory_{small_.data(), small_.size(),
                                                std::pmr::new_delete_resource()};
    std::pmr::vector<Member> members_{&memory_};
    std::pmr::vector<pollfd*> ordinary_{&memory_};
    std::pmr::vector<pollfd> for_kernel_{&memory_};  // the ordinary ones come first
};

MixedPoll::MixedPoll(std::span<pollfd> fds) {
    members_.reserve(fds.size());
    ordinary_.reserve(fds.size());
    for_kernel_.reserve(fds.size() + 1);
    for (pollfd& asked : fds) {
        asked.revents = 0;
        if (is_rsocket(asked.fd)) {
            members_.push_back(
                {&asked, std::static_pointer_cast<Socket>(table::find(asked.fd, Kind::socket))});
        } else if (asked.fd >= 0) {
            ordinary_.push_back(&asked);
            for_kernel_.push_back(asked);
        }
    }
}

int MixedPoll::look_at_sockets() {
    int ready = 0;
    for (const auto& [asked, socket] : members_) {
        const auto wanted = static_cast<uint16_t>(asked->events);
        const uint32_t holding = socket ? socket->poll(wanted) : POLLERR | POLLHUP;
        asked->revents = static_cast<short>(holding & (wanted | POLLERR | POLLHUP | POLLNVAL));
        ready += asked->revents != 0 ? 1 : 0;
    }
    return ready;
}

// Counts the ordinary descriptors that are ready.
base::Result<int> MixedPoll::ask_kernel(base::Deadline deadline, const sigset_t* mask) {
    HAWSER_TRY(sleep_in_poll(for_kernel_, deadline, mask));
    int ready = 0;
    for (size_t i = 0; i < ordinary_.size(); ++i) {
        ordinary_[i]->revents = for_kernel_[i].revents;
        ready += for_kernel_[i].revents != 0 ? 1 : 0;
    }
    return ready;
}

base::Result<int> MixedPoll::sleep(base::Deadline deadline, const sigset_t* mask) {
    const Waker::Loan waker = Waker::borrow();
    const base::ScopeExit shorten{[&] { for_kernel_.resize(ordinary_.size()); }};
    base::Result<int> ready = 0;
    {
        const base::ScopeExit unwatch{[&] {
            for (const Member& member : members_) {
                member.socket->unwatch(*waker);
            }
        }};
        for (const auto& [asked, socket] : members_) {
            for_kernel_.push_back(
                {socket->watch(*waker, static_cast<uint16_t>(asked->events)).wake_fd, POLLIN, 0});
        }
        for_kernel_.push_back({waker->fd(), POLLIN, 0});
        ready = ask_kernel(waker->limit(deadline), mask);
    }
    for (size_t i = 0; i < members_.size(); ++i) {
        if (for_kernel_[ordinary_.size() + i].revents != 0) {
            members_[i].socket->on_wake_fd();
        }
    }
    return ready;
}

base::Result<int> MixedPoll::run(base::Deadline deadline, const sigset_t* mask) {
    int sockets = look_at_sockets();
    const bool may_wait = deadline.when() != at_once.when();
    if (sockets == 0 && may_wait) {
        const base::Deadline spin_end =
            std::min(deadline, base::Deadline::after(Defaults::get().polling_time));
        while (sockets == 0 && !spin_end.expired()) {
            sockets = look_at_sockets();
        }
    }
    if (sockets > 0) {
        const base::Result<int> others = ordinary_.empty() ? 0 : ask_kernel(at_once, nullptr);
        return sockets + (others ? *others : 0);
    }
    if (!may_wait) {
        return ordinary_.empty() && mask == nullptr ? 0 : ask_kernel(at_once, mask);
    }
    for (CallSignals signals{mask};;) {
        const int others = HAWSER_TRY(sleep(deadline, signals.sleep_mask()));
        if (const int ready = others + look_at_sockets(); ready > 0 || deadline.expired()) {
            return ready;
        }
        HAWSER_TRY(signals.check());
    }
}

// What select() asks of poll() for each of its sets, and what it takes for an answer.
struct SelectSet {
    fd_set* bits;
    short asks;
    short answers;

    [[nodiscard]] fd_mask& word(int fd) const { return reinterpret_cast<fd_mask*>(bits)[fd / NFDBITS]; }
    static fd_mask bit(int fd) { return static_cast<fd_mask>(1UL << (fd % NFDBITS)); }
    [[nodiscard]] bool has(int fd) const { return bits != nullptr && (word(fd) & bit(fd)) != 0; }
    [[nodiscard]] bool satisfied_by(const pollfd& polled) const {
        return (polled.events & asks) != 0 && (polled.revents & answers) != 0;
    }
};

}  // namespace

bool has_rsocket(std::span<const pollfd> fds) {
    return std::any_of(fds.begin(), fds.end(), [](const pollfd& asked) { return is_rsocket(asked.fd); });
}

base::Result<int> poll_mixed(std::span<pollfd> fds, base::Deadline deadline, const sigset_t* mask) {
    return MixedPoll{fds}.run(deadline, mask);
}

base::Result<int> select_mixed(int count, fd_set* reading, fd_set* writing, fd_set* exceptional,
                               base::Deadline deadline) {
    count = base::select_limit(count);
    const std::array sets{SelectSet{reading, POLLIN, POLLIN | POLLHUP | POLLERR},
                          SelectSet{writing, POLLOUT, POLLOUT | POLLERR},
                          SelectSet{exceptional, POLLPRI, POLLPRI}};
    std::vector<pollfd> fds;
    for (int fd = 0; fd < count; ++fd) {
        int events = 0;
        for (const SelectSet& set : sets) {
            events |= set.has(fd) ? set.asks : 0;
        }
        if (events != 0) {
            fds.push_back({fd, static_cast<short>(events), 0});
        }
    }
    int ready = 0;
    while (ready == 0 && HAWSER_TRY(has_rsocket(fds) ? poll_mixed(fds, deadline, nullptr)
                                                     : sleep_in_poll(fds, deadline, nullptr)) > 0) {
        for (pollfd& polled : fds) {
            if ((polled.revents & POLLNVAL) != 0) {
                return base::Errno{EBADF};
            }
            const auto answered = std::count_if(
                sets.begin(), sets.end(), [&](const SelectSet& set) { return set.satisfied_by(polled); });
            ready += static_cast<int>(answered);
            // A hang-up that no set asks about must not end every wait.
            polled.fd = polled.revents != 0 && answered == 0 ? -1 : polled.fd;
        }
    }
    for (const SelectSet& set : sets) {
        if (set.bits != nullptr) {
            std::fill_n(&set.word(0), (static_cast<size_t>(count) + NFDBITS - 1) / NFDBITS, 0);
        }
        for (const pollfd& polled : fds) {
            if (set.satisfied_by(polled)) {
                set.word(polled.fd) |= SelectSet::bit(polled.fd);
            }
        }
    }
    return ready;
}

}  // namespace hawser::rsocket
