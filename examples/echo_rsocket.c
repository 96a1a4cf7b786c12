/* An echo server on rsockets and its client: `echo_rsocket ADDRESS PORT`, then the same with a TEXT. */
#define _POSIX_C_SOURCE 200809L
#include <netdb.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void need(int succeeded, const char* step) {
    if (!succeeded) {
        perror(step); /* HAWSER_LOG=error adds the cause and the fix */
        exit(1);
    }
}

static void serve(const struct addrinfo* address) {
    const int listener = rsocket(address->ai_family, SOCK_STREAM, 0);
    need(listener >= 0, "rsocket");
    need(rbind(listener, address->ai_addr, address->ai_addrlen) == 0, "rbind");
    need(rlisten(listener, 16) == 0, "rlisten");
    for (;;) {
        const int client = raccept(listener, NULL, NULL);
        need(client >= 0, "raccept");
        char bytes[4096];
        ssize_t got = 0;
        while ((got = rread(client, bytes, sizeof bytes)) > 0 && rwrite(client, bytes, got) == got) {
        }
        rclose(client);
    }
}

static void ask(const struct addrinfo* address, const char* text) {
    const int server = rsocket(address->ai_family, SOCK_STREAM, 0);
    need(server >= 0, "rsocket");
    need(rconnect(server, address->ai_addr, address->ai_addrlen) == 0, "rconnect");
    need(rwrite(server, text, strlen(text)) >= 0, "rwrite");
    need(rshutdown(server, SHUT_WR) == 0, "rshutdown");
    char bytes[4096];
    ssize_t got = 0;
    while ((got = rread(server, bytes, sizeof bytes)) > 0) {
        fwrite(bytes, 1, got, stdout);
    }
    need(got == 0, "rread");
    rclose(server);
}

int main(int argc, char** argv) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo* address = NULL;
    if (argc < 3 || argc > 4 || getaddrinfo(argv[1], argv[2], &hints, &address) != 0) {
        fprintf(stderr, "usage: %s ADDRESS PORT [TEXT]\n", argv[0]);
        return 2;
    }
    if (argc == 4) {
        ask(address, argv[3]);
    } else {
        serve(address);
    }
    freeaddrinfo(address);
    return 0;
}
