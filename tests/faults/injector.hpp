// Makes the Nth kernel command, verbs call or allocation of our libraries fail, for every N.
//
// Linking this shadows write(), malloc() and the verbs calls. Calls that destroy are spared: no
// caller could do better than to leak.
#pragma once

#include <functional>
#include <initializer_list>

namespace hawser::test {

// The errno of each injected failure: no real one in these flows can be mistaken for it.
constexpr int injected_call_error = 117;  // EUCLEAN; allocations fail with ENOMEM

// `flow` returns 0 or the errno that stopped it, and cleans up either way. After a failure it must
// soon end with the injected errno, with one of `consequences`, or with success, where the product
// recovers. Descriptors, memory and kernel objects must then be back where they began.
void fail_each_call(const std::function<int()>& flow, std::initializer_list<int> consequences = {});

// The same, each time in a new process, where the devices have yet to be opened. A second run must succeed.
void fail_each_call_of_a_first_run(const std::function<int()>& flow,
                                   std::initializer_list<int> consequences = {});

// For whatever shadows a call: counts one, and sets errno if it is the one to fail.
bool call_should_fail(const char* call, int error = injected_call_error);
bool was_latest_call(const char* call);  // of those counted on this thread

// Keeps the injector out of a flow's own bookkeeping, on this thread.
class Spared {
public:
    Spared();
    ~Spared();
    Spared(const Spared&) = delete;
    Spared& operator=(const Spared&) = delete;
};

}  // namespace hawser::test
