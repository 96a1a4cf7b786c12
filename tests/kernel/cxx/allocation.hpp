// Counts this thread's calls of operator new.
#pragma once

namespace hawser::test {

long allocations_so_far();

}  // namespace hawser::test
