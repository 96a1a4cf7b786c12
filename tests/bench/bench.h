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

static inline double kib_in(const char* path, const char* field) {
    FILE* file = fopen(path, "r");
    char line[256] = "";
    NEED(file);
    while (strncmp(line, field, strlen(field)) != 0) {
        NEED(fgets(line, sizeof line, file));
    }
    fclose(file);
    return strtod(line + strlen(field), NULL);
}

static inline double pinned_kib(void) {
    return kib_in("/proc/self/status", "VmPin:");
}

/* This walks the page tables. VmRSS is a counter that lags, by megabytes when a device maps its queues. */
static inline double resident_kib(void) {
    return kib_in("/proc/self/smaps_rollup", "Rss:");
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
