// Calls that change what the process may do, or that let it use sockets out of our sight.
#include <sched.h>
#include <sys/prctl.h>

#include "preload/calls/confinement.hpp"
#include "preload/libc.hpp"
#include "preload/rsockets/calls.hpp"
#include "preload/rsockets/process_changes.hpp"
#include "preload/tcp/fork_and_exec.hpp"
#include "preload/tcp/rdma/keeper.hpp"

namespace hawser::preload {
namespace {

bool changes_credentials(int option, unsigned long argument) {
    return option == PR_SET_KEEPCAPS || option == PR_SET_SECUREBITS || option == PR_CAPBSET_DROP ||
           (option == PR_CAP_AMBIENT && argument != PR_CAP_AMBIENT_IS_SET);
}

}  // namespace

// The kernel refuses RDMA descriptors that were opened under other credentials. And the keeper would not
// follow a change that holds for one thread alone.
long change_credentials(const char* name, Callback<long()> call) {
    const tcp::keeper::Suspension suspension{"the process changes its credentials or namespaces"};
    const rsockets::RdmaSuspended suspended{name};
    return call();
}

void before_io_uring() {
    tcp::keep_process_on_tcp("the process uses io_uring");
}

// A filter may kill the process for a call that the program itself never makes.
void before_seccomp() {
    tcp::keep_process_on_tcp("the process filters its system calls");
}

#define HAWSER_CREDENTIALS(name, parameters, arguments) \
    HAWSER_WRAP(int, name, parameters,                  \
                return static_cast<int>(change_credentials(#name, [&] { return next arguments; }));)

HAWSER_CREDENTIALS(setuid, (uid_t user), (user))
HAWSER_CREDENTIALS(setgid, (gid_t group), (group))
HAWSER_CREDENTIALS(seteuid, (uid_t user), (user))
HAWSER_CREDENTIALS(setegid, (gid_t group), (group))
HAWSER_CREDENTIALS(setfsuid, (uid_t user), (user))
HAWSER_CREDENTIALS(setfsgid, (gid_t group), (group))
HAWSER_CREDENTIALS(setreuid, (uid_t real, uid_t effective), (real, effective))
HAWSER_CREDENTIALS(setregid, (gid_t real, gid_t effective), (real, effective))
HAWSER_CREDENTIALS(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
HAWSER_CREDENTIALS(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
HAWSER_CREDENTIALS(setgroups, (size_t count, const gid_t* groups), (count, groups))
HAWSER_CREDENTIALS(initgroups, (const char* user, gid_t group), (user, group))
HAWSER_CREDENTIALS(capset, (void* header, const void* data), (header, data))

// Some of these fail in a process that has a second thread.
HAWSER_WRAP(int, setns, (int fd, int kinds), {
    const tcp::keeper::Suspension suspension{"the process changes its credentials or namespaces"};
    return next(fd, kinds);
})

HAWSER_WRAP(int, unshare, (int flags), {
    if ((flags & CLONE_FILES) != 0) {
        tcp::keep_process_on_tcp("a thread has descriptors of its own");
    }
    const tcp::keeper::Suspension suspension{"the process changes its credentials or namespaces"};
    return next(flags);
})

HAWSER_INTERPOSE(int, prctl, int option, ...) {
    unsigned long words[4];
    va_list arguments;
    va_start(arguments, option);
    for (unsigned long& word : words) {
        word = va_arg(arguments, unsigned long);
    }
    va_end(arguments);
    const auto plain = [&] { return libc::prctl(option, words[0], words[1], words[2], words[3]); };
    if (option == PR_SET_SECCOMP) {
        before_seccomp();
    }
    return changes_credentials(option, words[0]) ? static_cast<int>(change_credentials("prctl", plain))
                                                 : plain();
}

// liburing makes its system calls itself.
#define HAWSER_SETS_UP_RING(name, parameters, arguments)                                                     \
    HAWSER_INTERPOSE(int, name, HAWSER_UNWRAP parameters) {                                                  \
        before_io_uring();                                                                                   \
        auto* next =                                                                                         \
            reinterpret_cast<int(*) parameters>(libc::find_in_liburing(#name, __builtin_return_address(0))); \
        return next != nullptr && next != interposed_##name ? next arguments : -ENOSYS;                      \
    }

HAWSER_SETS_UP_RING(io_uring_setup, (unsigned entries, void* wishes), (entries, wishes))
HAWSER_SETS_UP_RING(io_uring_queue_init, (unsigned entries, void* ring, unsigned flags),
                    (entries, ring, flags))
HAWSER_SETS_UP_RING(io_uring_queue_init_params, (unsigned entries, void* ring, void* wishes),
                    (entries, ring, wishes))

}  // namespace hawser::preload
