// Threads for the few calls that block and can't be interrupted. They exist only while there is
// work, block every signal, and nobody waits for them.
#pragma once

#include <functional>
#include <memory>

#include "common/base/result.hpp"

namespace hawser::base {

class HelperThreads {
public:
    explicit HelperThreads(unsigned most_threads);

    // The work must not throw. This may throw bad_alloc.
    Status submit(std::function<void()> work);

private:
    struct Queue;
    static void serve(Queue& shared);

    std::shared_ptr<Queue> queue_;
    unsigned most_threads_;
};

}  // namespace hawser::base
