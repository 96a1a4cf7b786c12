#include "preload/libc.hpp"

#include <dlfcn.h>

#include <cerrno>

namespace hawser::preload::libc {
namespace {

long missing_function() {
    errno = ENOSYS;
    return -1;
}

[[gnu::constructor]] void find_all() {
#define HAWSER_FIND(name, ...) name.address();
    HAWSER_LIBC_FUNCTIONS(HAWSER_FIND)
#undef HAWSER_FIND
}

}  // namespace

void* find_in_liburing(const char* name, const void* caller) {
    void* found = ::dlsym(RTLD_NEXT, name);
    if (Dl_info from{}; found == nullptr && ::dladdr(caller, &from) != 0) {
        if (void* library = ::dlopen(from.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
            found = ::dlsym(library, name);
            ::dlclose(library);
        }
    }
    // A plug-in's tail call leaves no trace of it.
    if (void* liburing = found == nullptr ? ::dlopen("liburing.so.2", RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
        found = ::dlsym(liburing, name);
        ::dlclose(liburing);
    }
    return found;
}

void* find_next(const char* name) {
    const int saved = errno;
    void* found = ::dlsym(RTLD_NEXT, name);
    if (found == nullptr) {
        ::dlerror();
        found = reinterpret_cast<void*>(&missing_function);
    }
    errno = saved;
    return found;
}

}  // namespace hawser::preload::libc
