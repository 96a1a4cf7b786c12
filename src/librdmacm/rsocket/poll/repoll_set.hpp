// The rsockets in a kernel epoll.
//
// Ordinary members are the kernel's business alone. For the rsockets, the epoll holds each one's
// wake descriptor, and a doorbell that is readable while any of them has something to report.
// Sockets push their changes here, so a wait touches only those that are ready, and needs no thread.
#pragma once

#include <sys/epoll.h>

#include <csignal>
#include <list>
#include <mutex>
#include <span>
#include <unordered_map>

#include "common/base/deadline.hpp"
#include "librdmacm/rsocket/private_fd.hpp"
#include "librdmacm/rsocket/socket.hpp"

namespace hawser::rsocket {

class RepollSet final : public Descriptor {
public:
    // The set for a kernel epoll descriptor, made at first need.
    static base::Result<std::shared_ptr<RepollSet>> of(int epfd);

    static base::Status control(int epfd, int operation, int fd, epoll_event* event);

    // With no rsocket in the epoll, this is one system call and takes no lock.
    static base::Result<int> wait(int epfd, epoll_event* events, int capacity, base::Deadline deadline,
                                  const sigset_t* mask);

    static void forget_lock_after_fork();

    RepollSet(int epfd, PrivateFd doorbell) : epfd_(epfd), doorbell_(std::move(doorbell)) {}
    void close() override;

private:
    class Member;

    static base::Result<size_t> translate(int epfd, std::span<epoll_event> space, size_t count);

    base::Status add(int fd, std::shared_ptr<Socket> socket, const epoll_event& wanted);
    base::Status modify(int fd, const epoll_event& wanted);
    base::Status remove(int fd);
    size_t collect(std::span<epoll_event> space);
    void on_change(Member& member, Readiness now, uint32_t edges);

    // With mutex_ held.
    void follow_wake_fd(Member& member, int wake_fd) const;
    void set_queued(Member& member, bool queued);
    void update_doorbell();

    const int epfd_;
    const PrivateFd doorbell_;

    std::mutex control_mutex_;  // one change of membership at a time; taken before any socket's lock
    bool closed_ = false;

    std::mutex mutex_;  // guards all below, and the members; taken after a socket's lock
    std::unordered_map<int, std::shared_ptr<Member>> members_;
    std::list<Member*> ready_;
    std::list<Member*> idle_;  // so that queueing a member allocates nothing
    bool rung_ = false;
};

}  // namespace hawser::rsocket
