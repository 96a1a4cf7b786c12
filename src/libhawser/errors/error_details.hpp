// The part of an Error that copies share.
#pragma once

#include <string>
#include <vector>

#include <hawser/error.hpp>

namespace hawser {

struct Error::Details {
    Address local;
    Address peer;
    std::string cause;
    std::string fix;
    int reject_reason = 0;
    size_t entries_done = 0;
    std::optional<size_t> bad_entry;
    std::vector<std::byte> peer_data;
};

}  // namespace hawser
