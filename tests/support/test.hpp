// cmocka tests that register themselves. Each runs in a process of its own, under a time limit, and
// a failed assertion aborts it, so assertions also work in threads and in forked children.
#pragma once

#include <csetjmp>
#include <cstdarg>
#include <cstddef>
#include <cstdint>

#include <cerrno>
#include <string_view>

extern "C" {
#include <cmocka.h>
}

// These two collide with members of the standard library's streams and of our own classes.
#undef fail
#undef skip

namespace hawser::test {

struct Registration {
    Registration(const char* file, const char* name, void (*body)(), unsigned seconds);
};

[[noreturn]] void skip_test(const char* why);
[[noreturn, gnu::format(printf, 3, 4)]] void fail_at(const char* file, int line, const char* pattern, ...);

void check_contains(std::string_view text, std::string_view part, const char* file, int line);
void check_call(long long returned, int expected_errno, const char* call, const char* file, int line);

}  // namespace hawser::test

#define TEST_WITHIN(name, seconds)                                                                      \
    static void test_##name();                                                                          \
    static const ::hawser::test::Registration registered_##name{__FILE__, #name, test_##name, seconds}; \
    static void test_##name()
#define TEST(name) TEST_WITHIN(name, 60)

#define fail_test(...) ::hawser::test::fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define assert_contains(text, part) ::hawser::test::check_contains(text, part, __FILE__, __LINE__)

// For C calls: assert_ok wants anything but a negative number; assert_errno wants -1 and that errno.
#define assert_ok(call) ::hawser::test::check_call(call, 0, #call, __FILE__, __LINE__)
#define assert_errno(call, code) ::hawser::test::check_call(call, code, #call, __FILE__, __LINE__)
