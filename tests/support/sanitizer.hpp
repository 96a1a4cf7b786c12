// For the few checks that a sanitizer gets in the way of.
#pragma once

#include <sys/types.h>

#include <cstdlib>

#include "support/test.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TEST_IS_SANITIZED 1
#else
#define TEST_IS_SANITIZED 0
#endif

namespace hawser::test {

inline void skip_if_sanitized(const char* why) {
    if (TEST_IS_SANITIZED != 0) {
        skip_test(why);
    }
}

inline void skip_under_thread_sanitizer([[maybe_unused]] const char* why) {
#ifdef __SANITIZE_THREAD__
    skip_test(why);
#endif
}

// A sanitizer's allocator, unlike glibc's, stays locked in the child if another thread was inside it.
pid_t fork_at_a_quiet_moment();

}  // namespace hawser::test
