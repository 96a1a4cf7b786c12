/* Idle rsockets, on whichever librdmacm is loaded. Both ends are children of this program.
 *
 *   pinned HOST PORT         prints the KiB that one end of an idle connection pins
 *   busy HOST PORT IDLE      prints the microseconds of a round trip to a server that has IDLE more
 *                            connections in its repoll set
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { rounds = 3000 };

/* Looked up by name, so that this still loads on a library that lacks repoll. */
static void echo_from_a_set(int listener, int count) {
    int (*create)(int) = dlsym(RTLD_DEFAULT, "repoll_create");
    int (*control)(int, int, int, struct epoll_event*) = dlsym(RTLD_DEFAULT, "repoll_ctl");
    int (*await)(int, struct epoll_event*, int, int) = dlsym(RTLD_DEFAULT, "repoll_wait");
    const int set = create(0);
    for (int index = 0; index < count; ++index) {
        struct epoll_event wanted = {EPOLLIN, {.fd = raccept(listener, NULL, NULL)}};
        NEED(control(set, EPOLL_CTL_ADD, wanted.data.fd, &wanted) == 0);
    }
    for (;;) {
        struct epoll_event ready;
        char bytes[64];
        NEED(await(set, &ready, 1, -1) == 1);
        NEED(rrecv(ready.data.fd, bytes, 64, MSG_WAITALL) == 64 && rsend(ready.data.fd, bytes, 64, 0) == 64);
    }
}

static pid_t start_server(const struct addrinfo* address, int in_a_set) {
    int listening[2];
    char done = 0;
    NEED(pipe(listening) == 0);
    const pid_t server = fork();
    if (server == 0) {
        NEED(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        const int listener = rsocket(address->ai_family, SOCK_STREAM, 0);
        NEED(rbind(listener, address->ai_addr, address->ai_addrlen) == 0 && rlisten(listener, 128) == 0);
        NEED(write(listening[1], &done, 1) == 1);
        if (in_a_set > 0) {
            echo_from_a_set(listener, in_a_set);
        }
        pause();
    }
    close(listening[1]);
    NEED(read(listening[0], &done, 1) == 1);
    return server;
}

static int connect_to(const struct addrinfo* address) {
    const int socket = rsocket(address->ai_family, SOCK_STREAM, 0);
    NEED(rconnect(socket, address->ai_addr, address->ai_addrlen) == 0);
    return socket;
}

static double round_trip(int socket, int count) {
    char bytes[64] = "";
    const double start = seconds_now();
    for (int round = 0; round < count; ++round) {
        NEED(rsend(socket, bytes, 64, 0) == 64 && rrecv(socket, bytes, 64, MSG_WAITALL) == 64);
    }
    return (seconds_now() - start) / count * 1e6;
}

int main(int argc, char** argv) {
    if (argc < 4) {
        return 2;
    }
    const int busy = strcmp(argv[1], "busy") == 0;
    const int idle = argc > 4 ? number_in(argv[4]) : 0;
    const struct addrinfo* address = address_of(argv[2], argv[3]);
    const pid_t server = start_server(address, busy ? idle + 1 : 0);
    for (int made = 0; made < idle; ++made) {
        connect_to(address);
    }
    const int socket = connect_to(address);
    if (busy) {
        round_trip(socket, 200);
    }
    printf("%f\n", busy ? round_trip(socket, rounds) : pinned_kib());
    fflush(stdout);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    _exit(0);
}
