// The injector's allocator: it counts blocks, and fails those that our libraries ask for.
#pragma once

namespace hawser::test {

// Always 0 under a sanitizer, which brings its own malloc and leak check.
long live_blocks();

}  // namespace hawser::test
