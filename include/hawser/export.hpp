// Marks what libhawser exports.
#pragma once

#define HAWSER_API __attribute__((visibility("default")))

namespace hawser::detail {

// The library's own way into its handles.
struct Access;

}  // namespace hawser::detail
