// What cat and bench ask of their links.
#pragma once

#include <cstring>
#include <string_view>

#include <hawser/link.hpp>

#include "cli/commands.hpp"

namespace hawser::cli {

// By this tag one end of a command knows the other.
inline LinkTag tag_named(std::string_view name) {
    LinkTag tag{};
    std::memcpy(tag.data(), name.data(), std::min(name.size(), tag.size()));
    return tag;
}

inline LinkOptions link_options(const EndOptions& end, std::string_view name) {
    LinkOptions options;
    options.tag(tag_named(name));
    if (!end.from.empty()) {
        options.source(end.from);
    }
    return options;
}

}  // namespace hawser::cli
