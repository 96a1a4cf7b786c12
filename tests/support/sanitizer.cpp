#include "support/sanitizer.hpp"

#include <pthread.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "support/guest.hpp"

namespace hawser::test {
namespace {

bool other_threads_sleep() {
    for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
        const pid_t thread = std::stoi(task.path().filename());
        if (thread != gettid() && !thread_sleeps(thread)) {
            return false;
        }
    }
    return true;
}

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);

// A child's fork handlers reset what its parent's threads used. ThreadSanitizer knows no order between a
// detached thread that has ended and a later fork, so it would see a race in a process of one thread.
// These two are registered around the handlers that the libraries register as they load.
[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)() = [] {
    pthread_atfork(nullptr, nullptr, [] { AnnotateIgnoreWritesBegin(__FILE__, __LINE__); });
};

[[gnu::constructor]] void after_libraries() {
    pthread_atfork(nullptr, nullptr, [] { AnnotateIgnoreWritesEnd(__FILE__, __LINE__); });
}

// A thread of the child would reuse the stack, and so the id, of one that the sanitizer still counts as
// alive, which is fatal there. glibc reuses no stack that is too small.
[[gnu::constructor]] void give_children_fresh_stacks() {
    pthread_atfork(nullptr, nullptr, [] {
        constexpr size_t growth = size_t{64} << 10;
        pthread_attr_t usual;
        size_t size = 0;
        pthread_getattr_default_np(&usual);
        pthread_attr_getstacksize(&usual, &size);
        pthread_attr_setstacksize(&usual, size + growth);
        pthread_setattr_default_np(&usual);
        pthread_attr_destroy(&usual);
    });
}
#endif

}  // namespace

pid_t fork_at_a_quiet_moment() {
    if (TEST_IS_SANITIZED != 0) {
        eventually(other_threads_sleep, std::chrono::milliseconds{300});
    }
    return fork();
}

}  // namespace hawser::test
