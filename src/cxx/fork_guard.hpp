// Tells an object that it is a copy in a forked child, whose destructor must leave the parent's
// kernel objects alone.
#pragma once

namespace hawser::cxx {

class ForkGuard {
public:
    ForkGuard();
    [[nodiscard]] bool inherited() const;

    // False for null, and in a child, where the object is left reachable for the sake of leak checkers.
    [[nodiscard]] bool may_destroy(const void* object) const noexcept;

private:
    unsigned generation_;
};

}  // namespace hawser::cxx
