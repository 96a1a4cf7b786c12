// Runs the registered tests whose "file.name" or name matches an argument, or else $TEST_FILTER.
// TEST_VERBOSE=1 shows the output of passing tests too; TEST_INLINE=1 doesn't fork, for debuggers.
#include "support/test.hpp"

#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace hawser::test {
namespace {

constexpr int skipped_status = 77;
constexpr int timed_out_status = -1;

struct Test {
    std::string full_name;
    const char* name;
    void (*body)();
    unsigned seconds;
};

std::vector<Test>& registered_tests() {
    static std::vector<Test> tests;
    return tests;
}

[[noreturn]] void run_here(const Test& test) {
    CMUnitTest entry{};
    entry.name = test.name;
    entry.test_func = [](void** state) { static_cast<const Test*>(*state)->body(); };
    entry.initial_state = const_cast<Test*>(&test);
    std::exit(_cmocka_run_group_tests(test.name, &entry, 1, nullptr, nullptr) == 0 ? 0 : 1);
}

int wait_for_end(pid_t child, unsigned seconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds{seconds};
    int status = 0;
    for (useconds_t pause = 500; waitpid(child, &status, WNOHANG) != child;
         pause = std::min(pause * 2, 20000U)) {
        if (std::chrono::steady_clock::now() > end) {
            return timed_out_status;
        }
        usleep(pause);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::vector<std::string> lines_of(int output) {
    std::vector<std::string> lines;
    FILE* file = fdopen(output, "r");
    fseek(file, 0, SEEK_SET);
    for (char line[2048]; fgets(line, sizeof line, file) != nullptr;) {
        lines.emplace_back(line, strcspn(line, "\n"));
    }
    fclose(file);
    return lines;
}

bool run_apart(const Test& test) {
    const auto start = std::chrono::steady_clock::now();
    const int output = memfd_create("test output", MFD_CLOEXEC);
    const pid_t child = fork();
    if (child == 0) {
        setpgid(0, 0);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        close(output);
        run_here(test);
    }
    int status = wait_for_end(child, test.seconds);
    kill(-child, SIGKILL);  // and whatever it left running
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const std::vector<std::string> lines = lines_of(output);
    // UBSan reports here, even from a process whose end the test takes no notice of. Its check of
    // an object's type stops the process by itself, except when it errs for want of a descriptor.
    if (std::any_of(lines.begin(), lines.end(), [](const std::string& line) {
            return line.find(": runtime error: ") != std::string::npos &&
                   line.find("point to an object of type") == std::string::npos;
        })) {
        status = 1;
    }

    if (status == skipped_status) {
        printf("skip %s: %s\n", test.full_name.c_str(), lines.back().c_str());
        return true;
    }
    if (status == 0) {
        printf("ok %s (%.1f s)\n", test.full_name.c_str(), taken.count());
    } else if (status == timed_out_status) {
        printf("FAIL %s (no end after %u s)\n", test.full_name.c_str(), test.seconds);
    } else {
        printf("FAIL %s (status %d)\n", test.full_name.c_str(), status);
    }
    if (status != 0 || getenv("TEST_VERBOSE") != nullptr) {
        for (size_t index = lines.size() - std::min<size_t>(lines.size(), 120); index < lines.size();
             ++index) {
            printf("    %s\n", lines[index].c_str());
        }
    }
    return status == 0;
}

}  // namespace

Registration::Registration(const char* file, const char* name, void (*body)(), unsigned seconds) {
    std::string stem = strrchr(file, '/') + 1;
    stem = stem.substr(0, std::min(stem.rfind("_test."), stem.rfind('.')));
    if (const char* slowdown = getenv("TEST_SLOWDOWN")) {
        seconds *= static_cast<unsigned>(std::max(atoi(slowdown), 1));
    }
    registered_tests().push_back({stem + "." + name, name, body, seconds});
}

void skip_test(const char* why) {
    printf("%s\n", why);
    _exit(skipped_status);
}

void fail_at(const char* file, int line, const char* pattern, ...) {
    fprintf(stderr, "%s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, pattern);
    vfprintf(stderr, pattern, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _fail(file, line);
    abort();
}

void check_contains(std::string_view text, std::string_view part, const char* file, int line) {
    if (text.find(part) == std::string_view::npos) {
        fail_at(file, line, "\"%s\" is not in \"%s\"", std::string{part}.c_str(), std::string{text}.c_str());
    }
}

void check_call(long long returned, int expected_errno, const char* call, const char* file, int line) {
    const int actual = returned < 0 ? errno : 0;
    if (expected_errno == 0 ? returned < 0 : (returned != -1 || actual != expected_errno)) {
        const std::string expected = strerror(expected_errno);
        fail_at(file, line, "%s returned %lld (%s); expected: %s", call, returned, strerror(actual),
                expected.c_str());
    }
}

}  // namespace hawser::test

int main(int argc, char** argv) {
    using namespace hawser::test;
    setvbuf(stdout, nullptr, _IOLBF, 0);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    std::vector<const char*> patterns{argv + 1, argv + argc};
    if (patterns.empty()) {
        const char* filter = getenv("TEST_FILTER");
        patterns.push_back(filter != nullptr ? filter : "*");
    }
    bool all_passed = true;
    for (const Test& test : registered_tests()) {
        const bool wanted = std::any_of(patterns.begin(), patterns.end(), [&](const char* pattern) {
            return fnmatch(pattern, test.full_name.c_str(), 0) == 0 || fnmatch(pattern, test.name, 0) == 0;
        });
        if (wanted && getenv("TEST_INLINE") != nullptr) {
            run_here(test);
        }
        all_passed = (!wanted || run_apart(test)) && all_passed;
    }
    return all_passed ? 0 : 1;
}
