// Two ends of a connection on one loop, and checks on errors and leaks.
#pragma once

#include <unistd.h>

#include <cstring>
#include <string>

#include <hawser/datagram.hpp>
#include <hawser/listener.hpp>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

using namespace std::chrono_literals;

inline constexpr std::chrono::seconds plenty{20};

inline std::string fresh_address(const char* host = address_a()) {
    return Address::parse(host)->with_port(fresh_port()).to_string();
}

struct Pair {
    explicit Pair(Loop& loop, const Options& client_options = {}, const Options& server_options = {},
                  const char* host = address_a()) {
        const std::string address = fresh_address(host);
        Listener listener = listen(loop, address, plenty).get();
        Operation<Connection> connecting = connect(loop, address, plenty, client_options);
        server = listener.next(plenty).get().accept(plenty, server_options).get();
        client = connecting.get();
    }

    Connection client;
    Connection server;
};

template <class T>
Error expect_error(const Result<T>& result, std::errc code, std::string_view words = "") {
    if (result) {
        fail_test("it succeeded; expected \"%s\"", std::string{words}.c_str());
    }
    if (result.error() != code) {
        fail_test("code %d, not %d: %s", result.error().code().value(), static_cast<int>(code),
                  result.error().message().c_str());
    }
    assert_contains(result.error().message(), words);
    return result.error();
}

inline Slice fill(const Memory& memory, std::string_view text) {
    std::memcpy(memory.data(), text.data(), text.size());
    return memory.slice(0, text.size());
}

// librdmacm may keep a device's context and default protection domain, so those are not counted.
inline void expect_nothing_left() {
    assert_true(eventually(
        [] {
            return shell(
                       "rdma resource show cm_id; rdma resource show qp; rdma resource show cq; rdma "
                       "resource show mr")
                       .find(" pid " + std::to_string(getpid()) + " ") == std::string::npos;
        },
        30s));
}

}  // namespace hawser::test
