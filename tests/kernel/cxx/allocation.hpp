// Counts this thread's calls of operator new, and makes a chosen one fail.
#pragma once

namespace hawser::test {

long allocations_so_far();

// The Nth from now, counting from 1; 0 for none. Returns whether the last one chosen was reached.
bool fail_allocation(long nth);

}  // namespace hawser::test
