// Calls that end the program, replace it, or change its credentials.
#include <alloca.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "preload/libc.hpp"
#include "preload/process.hpp"

namespace hawser::preload {
namespace {

enum class ListedExec { by_path, by_name, with_environment };

// The execl family may run after vfork, so the argument array goes on the stack.
int exec_listed(ListedExec kind, const char* program, const char* first, va_list rest) {
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char* word = first; word != nullptr; word = va_arg(counting, const char*)) {
        ++count;
    }
    va_end(counting);
    auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
    words[0] = const_cast<char*>(first);
    for (size_t index = 1; index < count; ++index) {
        words[index] = va_arg(rest, char*);
    }
    char** environment = kind == ListedExec::with_environment ? va_arg(rest, char**) : environ;
    prepare_for_exec();
    return (kind == ListedExec::by_name ? libc::execvpe : libc::execve)(program, words, environment);
}

bool changes_credentials(int option, unsigned long argument) {
    return option == PR_SET_KEEPCAPS || option == PR_SET_SECUREBITS || option == PR_CAPBSET_DROP ||
           (option == PR_CAP_AMBIENT && argument != PR_CAP_AMBIENT_IS_SET);
}

}  // namespace

HAWSER_INTERPOSE(void, _exit, int status) {
    flush_sends();
    libc::_exit(status);
}

HAWSER_INTERPOSE(void, _Exit, int status) {
    interposed__exit(status);
}

HAWSER_INTERPOSE(int, daemon, int keep_directory, int keep_streams) {
    flush_sends();
    return libc::daemon(keep_directory, keep_streams);
}

#define HAWSER_EXEC(name, parameters, call)                 \
    HAWSER_INTERPOSE(int, name, HAWSER_UNWRAP parameters) { \
        prepare_for_exec();                                 \
        return libc::call;                                  \
    }

#define HAWSER_EXEC_LISTED(name, kind)                                          \
    HAWSER_INTERPOSE(int, name, const char* program, const char* first, ...) {  \
        va_list rest;                                                           \
        va_start(rest, first);                                                  \
        const int result = exec_listed(ListedExec::kind, program, first, rest); \
        va_end(rest);                                                           \
        return result;                                                          \
    }

#define HAWSER_CREDENTIALS(name, parameters, arguments)     \
    HAWSER_INTERPOSE(int, name, HAWSER_UNWRAP parameters) { \
        const RdmaSuspended suspended{#name};               \
        return libc::name arguments;                        \
    }

#define HAWSER_UNWRAP(...) __VA_ARGS__

using Words = char* const*;

HAWSER_EXEC(execve, (const char* path, Words words, Words environment), execve(path, words, environment))
HAWSER_EXEC(execv, (const char* path, Words words), execve(path, words, environ))
HAWSER_EXEC(execvpe, (const char* name, Words words, Words environment), execvpe(name, words, environment))
HAWSER_EXEC(execvp, (const char* name, Words words), execvpe(name, words, environ))
HAWSER_EXEC(fexecve, (int fd, Words words, Words environment), fexecve(fd, words, environment))
HAWSER_EXEC(execveat, (int folder, const char* path, Words words, Words environment, int flags),
            execveat(folder, path, words, environment, flags))
HAWSER_EXEC_LISTED(execl, by_path)
HAWSER_EXEC_LISTED(execlp, by_name)
HAWSER_EXEC_LISTED(execle, with_environment)

HAWSER_CREDENTIALS(setuid, (uid_t user), (user))
HAWSER_CREDENTIALS(setgid, (gid_t group), (group))
HAWSER_CREDENTIALS(seteuid, (uid_t user), (user))
HAWSER_CREDENTIALS(setegid, (gid_t group), (group))
HAWSER_CREDENTIALS(setreuid, (uid_t real, uid_t effective), (real, effective))
HAWSER_CREDENTIALS(setregid, (gid_t real, gid_t effective), (real, effective))
HAWSER_CREDENTIALS(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
HAWSER_CREDENTIALS(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
HAWSER_CREDENTIALS(setgroups, (size_t count, const gid_t* groups), (count, groups))
HAWSER_CREDENTIALS(initgroups, (const char* user, gid_t group), (user, group))
HAWSER_CREDENTIALS(capset, (void* header, const void* data), (header, data))

HAWSER_INTERPOSE(int, prctl, int option, ...) {
    unsigned long words[4];
    va_list arguments;
    va_start(arguments, option);
    for (unsigned long& word : words) {
        word = va_arg(arguments, unsigned long);
    }
    va_end(arguments);
    std::optional<RdmaSuspended> suspended;
    if (changes_credentials(option, words[0])) {
        suspended.emplace("prctl");
    }
    return libc::prctl(option, words[0], words[1], words[2], words[3]);
}

}  // namespace hawser::preload
