// Threads for the few calls that block and can't be interrupted. They exist only while there is
// work, block every signal, and nobody waits for them.
#pragma once

#include <memory>

#include <hawser/callback.hpp>

#include "base/result.hpp"

namespace hawser::cxx {

class HelperThreads {
public:
    explicit HelperThreads(unsigned most_threads);

    // The work must not throw. This may throw bad_alloc.
    base::Status submit(Callback<void()> work);

private:
    struct Queue;
    static void serve(Queue& shared);

    std::shared_ptr<Queue> queue_;
    unsigned most_threads_;
};

}  // namespace hawser::cxx
