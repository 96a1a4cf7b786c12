/* What librspreload.so needs from librdmacm beyond <rdma/rsocket.h>. These symbols are in the
 * version node HAWSER_PRIVATE, and may change in any release. Errors are -1 with errno.
 *
 * It also relies on these properties of the public calls:
 * - No call raises SIGPIPE; a send gives EPIPE instead.
 * - Blocking calls follow SA_RESTART, and are cancellation points while they sleep.
 * - An rsocket's descriptor is always close-on-exec in the kernel, and says nothing to a kernel
 *   poll. To wait for it together with other descriptors, use hawser_rppoll or a repoll set.
 * - repoll_ctl and repoll_wait take any kernel epoll descriptor. Ordinary members go straight to
 *   the kernel. The first rsocket added makes it a HAWSER_REPOLL_SET, which rclose must close; the
 *   kernel then sees it readable whenever a member is ready. Once an epoll may hold an rsocket,
 *   every wait on it must go through us. Waits may use any duplicate of it; repoll_ctl for rsockets
 *   and rclose must use one and the same descriptor. A closed rsocket leaves its sets.
 * - rshutdown never waits. rclose waits one round trip if sent bytes are still unacknowledged.
 * - In the child of fork(), every inherited rsocket is HAWSER_INHERITED: rclose closes it quietly,
 *   polls report POLLERR | POLLHUP, and other calls give EBADFD. The child holds none of the
 *   parent's ids or ports, its sets are plain epolls again, and it can make new rsockets.
 */
#ifndef HAWSER_RDMACM_PRIVATE_H
#define HAWSER_RDMACM_PRIVATE_H

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Options at level SOL_RDMA. Each is an int. */
enum {
    /* Set before rconnect: fail with ETIMEDOUT after this many milliseconds in all. 0: the default. */
    HAWSER_RDMA_CONNECT_TIMEOUT = 0x4800,
    /* Set before rconnect: if the route uses an iWARP device, fail with EPROTONOSUPPORT before
     * anything is sent. */
    HAWSER_RDMA_REFUSE_IWARP = 0x4801,
    /* Get only: FIONREAD and SIOCOUTQ. */
    HAWSER_RDMA_BYTES_READABLE = 0x4802,
    HAWSER_RDMA_BYTES_UNSENT = 0x4803,
    /* On a listener: while set, requests stay unanswered and make it readable. raccept answers the
     * oldest that it can, and does not wait for the handshake to end. rclose refuses the rest. */
    HAWSER_RDMA_DEFER_ACCEPT = 0x4804,
    /* On a listener: while set, its port is free for others, and raccept still gives the connections
     * that had come. Clearing it listens again, or fails as rbind would. */
    HAWSER_RDMA_VACATE_PORT = 0x4805,
    /* Get only: the connections that a listener holds, with those whose handshake has yet to end. */
    HAWSER_RDMA_WAITING = 0x4806
};

enum { HAWSER_ORDINARY = 0, HAWSER_RSOCKET = 1, HAWSER_REPOLL_SET = 2, HAWSER_INHERITED = 3 };

/* Which of the above a descriptor is. Takes no lock and makes no system call for an ordinary one. */
int hawser_rsocket_kind(int fd);

/* Non-zero while the calling thread runs rsocket code, and always in the service thread: its libc
 * calls must then go straight to libc. Zero while a call sleeps, so signal handlers are served. */
int hawser_rsocket_inside(void);

/* accept4, ppoll and epoll_pwait2. A null time-out means no limit; a null mask, no change. With no
 * rsocket involved, each wait is one system call, made without passing through libc's wrapper. */
int hawser_raccept4(int socket, struct sockaddr* addr, socklen_t* addrlen, int flags);
int hawser_rppoll(struct pollfd* fds, nfds_t nfds, const struct timespec* timeout, const sigset_t* mask);
int hawser_repoll_pwait(int epfd, struct epoll_event* events, int maxevents, const struct timespec* timeout,
                        const sigset_t* mask);

/* For _exit and exec; exit() does it unasked. Sends what every stream still holds, and waits a few
 * seconds at most until it is acknowledged. The sockets stay usable, in case exec fails. Does
 * nothing in a vfork child, or in a signal handler that interrupted rsocket code. */
void hawser_rsocket_flush(void);

/* The kernel refuses RDMA descriptors that were opened under other credentials. So before setuid
 * and the like, close every rsocket and call this: it ends the service thread and closes the
 * library's descriptors, and the next rsocket starts afresh. EBUSY if a bound or connected rsocket
 * is still open, or while the kernel holds an iWARP request that was given up. */
int hawser_rsocket_release(void);

/* Closes the devices on which the process has no id and no object left. */
void hawser_close_idle_devices(void);

/* HAWSER_LOG gets no line for the error events that the calling thread reads from now on. */
void hawser_expect_error_events(void);

/* pthread_atfork for one set of handlers, none null, which run while librdmacm holds no lock. They also
 * run in a fork that another thread has begun; this may wait for that fork. From now on the child
 * of a fork closes its parent's devices. */
int hawser_watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

enum { HAWSER_OVER_IB = 1 /* or RoCE */, HAWSER_OVER_IWARP = 2 };

/* The kinds of device that have this local address, as a mask; 0 if none has. For a wildcard or
 * null address, the kinds of all devices. Starts no thread. */
int hawser_rsocket_transports(const struct sockaddr* local);

#ifdef __cplusplus
}
#endif

#endif
