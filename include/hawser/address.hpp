// An IPv4 or IPv6 address with a port.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <hawser/export.hpp>

namespace hawser {

class HAWSER_API Address {
public:
    Address() = default;                                 // empty
    explicit Address(const sockaddr* address) noexcept;  // empty unless it is IPv4 or IPv6

    // Reads "192.0.2.1:7471", "[2001:db8::1]:7471", or either without the port. Looks up no names.
    static std::optional<Address> parse(std::string_view text) noexcept;

    [[nodiscard]] bool empty() const noexcept { return family() == AF_UNSPEC; }
    [[nodiscard]] int family() const noexcept { return storage_.sin6_family; }
    [[nodiscard]] bool is_wildcard() const noexcept;
    [[nodiscard]] std::uint16_t port() const noexcept;
    [[nodiscard]] Address with_port(std::uint16_t port) const noexcept;
    [[nodiscard]] const sockaddr* native() const noexcept {
        return reinterpret_cast<const sockaddr*>(&storage_);
    }

    [[nodiscard]] std::string host() const;       // "2001:db8::1"
    [[nodiscard]] std::string to_string() const;  // "[2001:db8::1]:7471"; "" if empty

    bool operator==(const Address& other) const noexcept;

private:
    sockaddr_in6 storage_{};
};

}  // namespace hawser
