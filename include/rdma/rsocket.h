/* SPDX-License-Identifier: MIT */
/* Sockets over RDMA. Each call is its namesake without the r; rsocket(7) lists the differences. */
#ifndef RSOCKET_H
#define RSOCKET_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A level for rsetsockopt and rgetsockopt, and its options. */
#define SOL_RDMA 0x10000
enum { RDMA_SQSIZE = 0, RDMA_RQSIZE = 1, RDMA_INLINE = 2, RDMA_IOMAPSIZE = 3, RDMA_ROUTE = 4 };

int rsocket(int domain, int type, int protocol);
int rclose(int socket);
int rfcntl(int socket, int cmd, ...);
int rgetsockopt(int socket, int level, int optname, void* optval, socklen_t* optlen);
int rsetsockopt(int socket, int level, int optname, const void* optval, socklen_t optlen);
int rgetsockname(int socket, struct sockaddr* addr, socklen_t* addrlen);
int rgetpeername(int socket, struct sockaddr* addr, socklen_t* addrlen);

int rbind(int socket, const struct sockaddr* addr, socklen_t addrlen);
int rlisten(int socket, int backlog);
int raccept(int socket, struct sockaddr* addr, socklen_t* addrlen);
int rconnect(int socket, const struct sockaddr* addr, socklen_t addrlen);
int rshutdown(int socket, int how);

ssize_t rread(int socket, void* buf, size_t count);
ssize_t rreadv(int socket, const struct iovec* iov, int iovcnt);
ssize_t rrecv(int socket, void* buf, size_t len, int flags);
ssize_t rrecvfrom(int socket, void* buf, size_t len, int flags, struct sockaddr* src_addr,
                  socklen_t* addrlen);
ssize_t rrecvmsg(int socket, struct msghdr* msg, int flags);

ssize_t rwrite(int socket, const void* buf, size_t count);
ssize_t rwritev(int socket, const struct iovec* iov, int iovcnt);
ssize_t rsend(int socket, const void* buf, size_t len, int flags);
ssize_t rsendto(int socket, const void* buf, size_t len, int flags, const struct sockaddr* dest_addr,
                socklen_t addrlen);
ssize_t rsendmsg(int socket, const struct msghdr* msg, int flags);

/* These take ordinary descriptors as well as rsockets. */
int rpoll(struct pollfd* fds, nfds_t nfds, int timeout);
int rselect(int nfds, fd_set* readfds, fd_set* writefds, fd_set* exceptfds, struct timeval* timeout);
int repoll_create(int flags);
int repoll_ctl(int epfd, int op, int fd, struct epoll_event* event);
int repoll_wait(int epfd, struct epoll_event* events, int maxevents, int timeout);

/* Writing straight into memory that the peer has mapped. */
off_t riomap(int socket, void* buf, size_t len, int prot, int flags, off_t offset);
int riounmap(int socket, void* buf, size_t len);
size_t riowrite(int socket, const void* buf, size_t count, off_t offset, int flags);

#ifdef __cplusplus
}
#endif

#endif
