#include "cards/shim/model.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <string>

namespace hawser::test::shim {
namespace {

Model* current_model = nullptr;

// A byte for each device index, which tests/cards/bin/rdma sets just before it removes the device.
constexpr size_t most_devices = 4096;
const volatile char* removals = nullptr;

// It is a stream, since the socket preload may stand in front of close().
FILE* open_state(const char* name, const char* mode) {
    const char* folder = getenv("TEST_CARD_STATE");
    return folder != nullptr ? fopen((std::string{folder} + "/" + name).c_str(), mode) : nullptr;
}

// A child lacks the registered pages, and never uses its parent's objects. So a fork need not hold
// the lock, which another fork handler in the parent may need.
void forget_parent() {
    current_model = new Model{.real = current_model->real};
}

[[gnu::constructor]] void start() {
    FILE* file = open_state("removals", "re");
    if (card().name.empty() || file == nullptr) {
        fputs("card model: use tests/cards/as-card, with a card of tests/cards/profiles.hpp\n", stderr);
        _exit(2);
    }
    removals = static_cast<char*>(mmap(nullptr, most_devices, PROT_READ, MAP_SHARED, fileno(file), 0));
    fclose(file);
    current_model = new Model;
    pthread_atfork(nullptr, nullptr, forget_parent);
}

}  // namespace

Model& model() {
    return *current_model;
}

std::unique_lock<std::mutex> lock_model() {
    return std::unique_lock{current_model->mutex};
}

bool Device::detached() const {
    return card().detaches_at_once && removals[index % most_devices] != 0;
}

void WorkQueue::finish(Request& request) const {
    if (request.done) {
        return;
    }
    request.done = true;
    request.source = nullptr;
    --completions->promised;
    if (request.region != nullptr) {
        --request.region->requests;
    }
}

void violation(const char* pattern, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    fprintf(stderr, "card model: %s\n", text);
    if (FILE* log = open_state("violations", "ae")) {
        fprintf(log, "%s: %s\n", program_invocation_short_name, text);
        fflush(log);
    }
    abort();
}

}  // namespace hawser::test::shim
