// An object of the whole process, made at first use and never destroyed.
#pragma once

#include <pthread.h>

namespace hawser::base {

// `Make` is a lambda that captures nothing and returns a pointer. A plain static would do, but for a
// fork() during its construction, after which the child would wait on its guard for ever.
template <class Make>
auto& at_first_use(Make /*make*/) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static decltype(Make{}()) made = nullptr;
    pthread_once(&once, [] { made = Make{}(); });
    return *made;
}

}  // namespace hawser::base
