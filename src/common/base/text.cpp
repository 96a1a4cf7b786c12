#include "common/base/text.hpp"

#include <cstdio>
#include <cstring>

namespace hawser::base {

std::string vformat(const char* pattern, va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    const int length = std::vsnprintf(nullptr, 0, pattern, measuring);
    va_end(measuring);
    std::string text(length > 0 ? static_cast<size_t>(length) : 0, '\0');
    std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
    return text;
}

std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    std::string text = vformat(pattern, arguments);
    va_end(arguments);
    return text;
}

std::string printable(std::string_view text) {
    std::string shown;
    for (const char letter : text) {
        if (letter >= ' ' && letter <= '~') {
            shown += letter;
        } else {
            shown += format("\\x%02x", static_cast<unsigned char>(letter));
        }
    }
    return shown;
}

std::string errno_text(int code) {
    char buffer[128];
    return ::strerror_r(code, buffer, sizeof buffer);
}

}  // namespace hawser::base
