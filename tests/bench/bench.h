/* What the benchmark's programs share. Each prints one figure. */
#pragma once

#include <dirent.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NEED(condition) need(!!(condition), #condition)

static inline void need(int holds, const char* condition) {
    if (!holds) {
        perror(condition);
        exit(1);
    }
}

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

static inline int number_in(const char* text) {
    return (int)strtol(text, NULL, 10);
}

static inline struct addrinfo* address_of(const char* host, const char* port) {
    struct addrinfo* found = NULL;
    NEED(getaddrinfo(host, port, NULL, &found) == 0);
    return found;
}

/* A line of /proc/self/status, such as "VmPin:". */
static inline double status_kib(const char* field) {
    FILE* status = fopen("/proc/self/status", "r");
    char line[256] = "";
    NEED(status);
    while (strncmp(line, field, strlen(field)) != 0) {
        NEED(fgets(line, sizeof line, status));
    }
    fclose(status);
    return strtod(line + strlen(field), NULL);
}

static inline int count_descriptors(void) {
    DIR* folder = opendir("/proc/self/fd");
    int count = 0;
    NEED(folder);
    while (readdir(folder)) {
        ++count;
    }
    closedir(folder);
    return count;
}
