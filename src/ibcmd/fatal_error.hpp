// What ends the service. main() prints it.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

#include "common/base/text.hpp"

namespace hawser::ibcmd {

struct FatalError : std::runtime_error {
    using std::runtime_error::runtime_error;
    FatalError(const std::string& action, int error)
        : std::runtime_error(action + ": " + base::errno_text(error)) {}
};

// Passes on what a system call returned, unless it failed.
inline int checked(int returned, const char* action) {
    if (returned < 0) {
        const int error = errno;
        throw FatalError{action, error};
    }
    return returned;
}

}  // namespace hawser::ibcmd
