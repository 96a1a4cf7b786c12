// Preloaded into a server that runs on rdma-core: its rshutdown first waits for the client to hang up.
// rdma-core closes a soft iWARP connection while TCP still holds its last bytes, and they can be lost.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rsocket.h>

int rshutdown(int socket, int how) {
    int (*real)(int, int) = NULL;
    *(void**)&real = dlsym(RTLD_NEXT, "rshutdown");
    struct pollfd client = {.fd = socket, .events = POLLIN};
    rpoll(&client, 1, -1);
    return real(socket, how);
}
