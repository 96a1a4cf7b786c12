// The socket options that are simply remembered, and their checks.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/result.hpp"
#include "librdmacm/rsocket/defaults.hpp"

namespace hawser::rsocket {

// At level SOL_RDMA, for the preload; api/private.h describes them.
enum PrivateOption {
    connect_timeout = 0x4800,
    refuse_iwarp,
    bytes_readable,
    bytes_unsent,
    defer_accept,
    vacate_port,
    connections_waiting
};

struct OptionName {
    int level;
    int name;

    bool operator==(const OptionName&) const = default;
};

using OptionValue = std::span<const uint8_t>;

// Where getsockopt puts its answer.
class OptionReply {
public:
    OptionReply(void* value, socklen_t* length) : value_(value), length_(length) {}

    [[nodiscard]] void* value() const { return value_; }
    [[nodiscard]] socklen_t* length() const { return length_; }

    // Cut short if the caller's buffer is.
    base::Status put_bytes(const void* bytes, size_t size) const;
    template <class T>
    base::Status put(const T& value) const {
        return put_bytes(&value, sizeof value);
    }

private:
    void* value_;
    socklen_t* length_;
};

struct SocketOptions {
    // Nothing means no limit.
    using Timeout = std::optional<std::chrono::microseconds>;

    base::Status set(OptionName option, OptionValue value);
    base::Status get(OptionName option, OptionReply reply) const;

    [[nodiscard]] bool closes_abortively() const { return linger.l_onoff != 0 && linger.l_linger == 0; }

    // These default to the kernel's settings for TCP.
    [[nodiscard]] std::chrono::seconds keepalive_period() const;
    [[nodiscard]] std::chrono::seconds keepalive_patience() const;

    Sizes sizes = Defaults::get().sizes;
    Timeout receive_timeout;
    Timeout send_timeout;
    ::linger linger{};
    std::vector<uint8_t> route;  // an array of ibv_path_data

    int reuse_address = 0;
    int reuse_port = 0;
    int keepalive = 0;
    int oob_inline = 0;
    int broadcast = 0;
    int priority = 0;
    int receive_low_water = 1;
    int tos = 0;
    int v6_only = -1;  // the kernel's default
    int no_delay = 0;
    int cork = 0;
    int quick_ack = 1;
    int keepalive_idle = 0;
    int keepalive_interval = 0;
    int keepalive_count = 0;
    int user_timeout_ms = 0;
    int connect_limit_ms = 0;
    int refuses_iwarp = 0;
    int defers_accept = 0;
    int vacates_port = 0;
};

}  // namespace hawser::rsocket
