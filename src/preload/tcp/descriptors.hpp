// Keeps the records in step with the program's descriptors. Every call is safe in a signal handler, and keeps
// the errno of the program's own call.
#pragma once

#include <sys/socket.h>

#include "preload/callback.hpp"

namespace hawser::preload::tcp {

bool has_record(int fd);

// Makes a call that returns a new descriptor, or -1. If descriptors run short, ours are given up.
int open_descriptor(Callback<int()> call);
// For one that came in another way.
void note_descriptor(int fd);

void note_socket(int fd, int domain, int type, int protocol);
// Before listen(). A listener needs no record, and its connections inherit its options.
void note_listener(int fd);
void note_listener_option(int fd, int level, int name);
void note_accepted(int listener, int fd);
void note_epoll_set(int fd);
void before_connect(int fd, const sockaddr* address);

int close_descriptor(int fd, Callback<int()> call);
int close_descriptors(unsigned first, unsigned last, Callback<int()> call);
// `target` is the number that the call will replace, or -1.
int duplicate_descriptor(int original, int target, Callback<int()> call);

// The message is about to be sent, or has just been received.
void give_away_descriptors(const msghdr& message);
void note_descriptors(const msghdr& message);

}  // namespace hawser::preload::tcp
