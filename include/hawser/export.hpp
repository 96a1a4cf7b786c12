// Marks what libhawser exports.
#pragma once

#define HAWSER_API __attribute__((visibility("default")))

// For private members of exported classes, which programs never call.
#define HAWSER_INTERNAL __attribute__((visibility("hidden")))

namespace hawser::detail {

// The library's own way into its handles.
struct Access;

}  // namespace hawser::detail
