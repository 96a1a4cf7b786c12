#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "libhawser/address/host_port.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string_view text{reinterpret_cast<const char*>(data), size};
    const auto is_printable = [](std::string_view shown) {
        return std::all_of(shown.begin(), shown.end(), [](char c) { return c >= ' ' && c <= '~'; });
    };
    const auto parsed = hawser::detail::parse_host_port(text);
    if (!parsed) {
        if (!is_printable(parsed.error().message())) {
            std::abort();
        }
        return 0;
    }
    const hawser::Address& numeric = parsed->numeric;
    const bool consistent = numeric.empty() ? is_printable(parsed->host)
                                            : numeric.port() == parsed->port.value_or(0) &&
                                                  hawser::Address::parse(numeric.to_string()) == numeric;
    if (!consistent || parsed->host.size() > 255 || text.find(parsed->host) == std::string_view::npos) {
        std::abort();
    }
    return 0;
}
