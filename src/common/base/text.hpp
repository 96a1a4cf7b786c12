// Formatting, and making foreign text safe to show.
#pragma once

#include <cstdarg>
#include <string>
#include <string_view>

namespace hawser::base {

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
[[gnu::format(printf, 1, 0)]] std::string vformat(const char* pattern, va_list arguments);

// Writes every byte outside printable ASCII as \xNN, so that it can't drive a terminal or fake a line.
std::string printable(std::string_view text);

// strerror, safe in threads.
std::string errno_text(int code);

}  // namespace hawser::base
