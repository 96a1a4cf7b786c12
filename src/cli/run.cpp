// hawser run: starts a program with our libraries in front of the system's.
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "common/base/text.hpp"
#include "preload/settings.hpp"

namespace hawser::cli {
namespace {

// As env(1) has them.
constexpr int exit_not_set_up = 125;
constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;

struct Library {
    std::string folder;
    std::string name;
};

// Empty if there is no such file.
std::string real_path(const std::string& path) {
    char resolved[PATH_MAX];
    return ::realpath(path.c_str(), resolved) != nullptr ? resolved : "";
}

std::string own_folder() {
    const std::string path = real_path("/proc/self/exe");
    if (path.empty()) {
        throw std::system_error{errno, std::generic_category(), "can't find myself through /proc/self/exe"};
    }
    return path.substr(0, path.rfind('/'));
}

// Folders count from this program's own, so that an installation can be moved.
Library find_library(const std::string& name, const std::string& installed, const std::string& built) {
    const std::string here = own_folder() + "/";
    const std::string expected = installed.starts_with('/') ? installed : here + installed;
    for (const std::string& folder : {expected, here + built}) {
        if (::access(fmt::format("{}/{}", folder, name).c_str(), R_OK) == 0) {
            return {real_path(folder), name};
        }
    }
    throw std::runtime_error{fmt::format("{} is not in {}; is all of Hawser installed?", name, expected)};
}

void prepend_to_variable(const char* name, const std::string& item) {
    const char* old = std::getenv(name);
    const std::string value = old != nullptr && *old != '\0' ? item + ":" + old : item;
    if (::setenv(name, value.c_str(), 1) != 0) {
        throw std::system_error{errno, std::generic_category(), name};
    }
}

// Searching the system's own folder first would also change which other libraries a program gets.
bool is_system_folder(const std::string& folder) {
    return (folder.starts_with("/usr/lib") || folder.starts_with("/lib")) &&
           folder.find("/hawser") == std::string::npos;
}

// A preloaded library wins even over a program's DT_RPATH, which the search path does not.
void put_in_front(const Library& library) {
    if (library.folder.find_first_of(":;") != std::string::npos) {
        throw std::runtime_error{"the dynamic loader can't use a folder with ':' or ';' in its name: " +
                                 library.folder};
    }
    const bool splits = library.folder.find(' ') != std::string::npos;  // LD_PRELOAD has no quoting
    prepend_to_variable("LD_PRELOAD", splits ? library.name : library.folder + "/" + library.name);
    if (splits || !is_system_folder(library.folder)) {
        prepend_to_variable("LD_LIBRARY_PATH", library.folder);
    }
}

// The preload itself says nothing unasked. Under inetd, stderr is the connection.
void complain_about_preload_settings() {
    if (struct stat stream{}; ::fstat(STDERR_FILENO, &stream) == 0 && !S_ISSOCK(stream.st_mode)) {
        for (const std::string& complaint : preload::read_settings().complaints) {
            complain(complaint);
        }
    }
}

void prepare_environment(const RunOptions& options) {
    put_in_front(find_library("librdmacm.so.1", HAWSER_RDMACM_FOLDER, "../librdmacm/api"));
    if (options.sockets) {
        complain_about_preload_settings();
        put_in_front(find_library("librspreload.so", HAWSER_PRELOAD_FOLDER, "../preload"));
    }
    // A program built with AddressSanitizer otherwise refuses to start behind any preload.
    prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

}  // namespace

int run(const RunOptions& options) {
    if (options.command.empty()) {
        throw UsageError{"a program is required; try 'hawser run --help'"};
    }
    try {
        prepare_environment(options);
    } catch (const std::runtime_error& error) {
        complain(error.what());
        return exit_not_set_up;
    }
    std::vector<char*> arguments(options.command.size() + 1);
    for (size_t i = 0; i < options.command.size(); ++i) {
        arguments[i] = const_cast<char*>(options.command[i].c_str());
    }
    ::execvp(arguments[0], arguments.data());
    const int error = errno;
    complain(fmt::format("can't run '{}': {}", options.command[0], base::errno_text(error)));
    return error == ENOENT ? exit_not_found : exit_not_executable;
}

}  // namespace hawser::cli
