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
