// For spelling a wire format out by hand.
#pragma once

#include <string>
#include <vector>

namespace hawser::test {

// Spaces are ignored.
inline std::vector<std::byte> from_hex(std::string digits) {
    std::erase(digits, ' ');
    std::vector<std::byte> bytes;
    for (size_t at = 0; at < digits.size(); at += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
    }
    return bytes;
}

}  // namespace hawser::test
