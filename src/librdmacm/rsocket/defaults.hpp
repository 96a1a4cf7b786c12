// The defaults that an administrator can set in /etc/rdma/rsocket, one number a file.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace hawser::rsocket {

// What a connection allocates.
struct Sizes {
    static constexpr uint32_t min_buffer = 4096;
    static constexpr uint32_t max_buffer = 1U << 29;
    static constexpr uint32_t min_queue = 16;
    static constexpr uint32_t max_queue = 65534;

    uint32_t receive_buffer = 131072;
    uint32_t send_buffer = 131072;
    uint32_t send_queue = 384;
    uint32_t receive_queue = 384;
    uint32_t inline_bytes = 64;
    uint32_t iomap_entries = 0;

    // Brings each value into its range.
    void normalise();
    // With no buffer or queue above the built-in default.
    [[nodiscard]] Sizes at_most_usual() const;

    bool operator==(const Sizes&) const = default;
};

struct Defaults {
    using Reader = std::function<std::optional<std::string>(const char* file_name)>;

    Sizes sizes;
    std::chrono::microseconds polling_time{10};

    // A file that is missing or holds no number leaves its default.
    static Defaults parse(const Reader& read);

    // Read at first use.
    static const Defaults& get();
};

// The decimal number that the text starts with. Space, and anything after space, is ignored.
std::optional<uint32_t> parse_setting(std::string_view text);

// The number in /proc/sys/net/ipv4/NAME.
int tcp_setting(const char* name, int otherwise);

}  // namespace hawser::rsocket
