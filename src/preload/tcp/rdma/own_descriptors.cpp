#include "preload/tcp/rdma/own_descriptors.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "librdmacm/api/private.h"
#include "preload/libc.hpp"

namespace hawser::preload::tcp {
namespace {

// The C library opens some files out of our sight. It can use these numbers until the keeper notices.
constexpr int reserved_numbers = 32;

std::atomic<bool> program_selects{false};

void mark(int fd, Mark mark) {
    const Guard table_lock{table_mutex};
    set_mark(fd, mark);
}

}  // namespace

void note_select() {
    if (!program_selects) {
        program_selects = true;
        first_reserved_number = std::min<int>(first_reserved_number, FD_SETSIZE - reserved_numbers);
    }
}

const char* descriptor_shortage() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    first_reserved_number =
        static_cast<int>(std::min<rlim_t>(limit.rlim_cur, program_selects ? FD_SETSIZE : INT_MAX)) -
        reserved_numbers;
    constexpr int standard_streams = STDERR_FILENO + 1;
    std::array<pollfd, standard_streams + reserved_numbers> numbers{};
    for (int index = 0; index < static_cast<int>(numbers.size()); ++index) {
        numbers[index].fd =
            index < standard_streams ? index : first_reserved_number + index - standard_streams;
    }
    const auto is_free = [](const pollfd& number) { return number.revents == POLLNVAL; };
    if (libc::poll(numbers.data(), nfds_t{numbers.size()}, 0) < 0 ||
        !std::all_of(numbers.begin() + standard_streams, numbers.end(), is_free)) {
        return "the process is short of descriptors";
    }
    if (std::any_of(numbers.begin(), numbers.begin() + standard_streams, is_free)) {
        return "a standard stream is closed, and RDMA's descriptors would take its place";
    }
    return nullptr;
}

OwnNumber::OwnNumber(int fd) : fd_(fd) {
    mark(fd, Mark::own);
}

OwnNumber::~OwnNumber() {
    if (fd_ >= 0) {
        mark(fd_, Mark::none);
    }
}

void note_device(int commands, int events) {
    mark(commands, Mark::own_device);
    mark(events, Mark::own_device);
}

void close_devices() {
    {
        const Guard table_lock{table_mutex};
        for (int fd = 0; fd < table.limit(); ++fd) {
            if (Slot* slot = table.find(fd); slot != nullptr && slot->mark == Mark::own_device) {
                slot->mark = Mark::none;
            }
        }
    }
    hawser_close_idle_devices();
}

void close_parents_descriptors() {
    for (int fd = 0; fd < table.limit(); ++fd) {
        if (Slot* slot = table.find(fd);
            slot != nullptr && slot->is_own() && slot->mark.exchange(Mark::none) == Mark::own) {
            libc::close(fd);
        }
    }
}

}  // namespace hawser::preload::tcp
