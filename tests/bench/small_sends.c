/* A stream of 64-byte rsocket sends to a child of this program, on whichever librdmacm is loaded.
 *
 *   plain|more HOST PORT     prints the sends in a second; with `more`, all but the last have MSG_MORE
 */
#include <rdma/rsocket.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { message_size = 64, messages = 5000 };

static void receive_batches(const struct addrinfo* address, int listening) {
    char bytes[message_size] = "";
    const int listener = rsocket(address->ai_family, SOCK_STREAM, 0);
    NEED(rbind(listener, address->ai_addr, address->ai_addrlen) == 0 && rlisten(listener, 1) == 0);
    NEED(write(listening, bytes, 1) == 1);
    const int socket = raccept(listener, NULL, NULL);
    for (;;) {
        for (int left = messages; left > 0; --left) {
            NEED(rrecv(socket, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
        }
        NEED(rsend(socket, bytes, 1, 0) == 1);
    }
}

/* The time runs until the receiver says that it has read them all. */
static double send_batch(int socket, int flags) {
    char bytes[message_size] = "";
    const double start = seconds_now();
    for (int left = messages; left > 0; --left) {
        NEED(rsend(socket, bytes, sizeof bytes, left > 1 ? flags : 0) == sizeof bytes);
    }
    NEED(rrecv(socket, bytes, 1, 0) == 1);
    return messages / (seconds_now() - start);
}

int main(int argc, char** argv) {
    if (argc != 4) {
        return 2;
    }
    const int flags = strcmp(argv[1], "more") == 0 ? MSG_MORE : 0;
    const struct addrinfo* address = address_of(argv[2], argv[3]);
    int listening[2];
    char done = 0;
    NEED(pipe(listening) == 0);
    const pid_t server = fork();
    if (server == 0) {
        receive_batches(address, listening[1]);
    }
    close(listening[1]);
    NEED(read(listening[0], &done, 1) == 1);
    const int socket = rsocket(address->ai_family, SOCK_STREAM, 0);
    NEED(rconnect(socket, address->ai_addr, address->ai_addrlen) == 0);
    send_batch(socket, flags); /* warms up */
    printf("%f\n", send_batch(socket, flags));
    fflush(stdout);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    _exit(0);
}
