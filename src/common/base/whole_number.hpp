// Reads a decimal number that is all of its text.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hawser::base {

template <class Number>
std::optional<Number> whole_number(std::string_view text) {
    Number number = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc{} && stop == text.data() + text.size() ? std::optional{number} : std::nullopt;
}

}  // namespace hawser::base
