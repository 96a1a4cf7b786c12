// Tells an object that it is a copy in a forked child, whose destructor must leave the parent's
// kernel objects alone.
#pragma once

namespace hawser::cxx {

class ForkGuard {
public:
    ForkGuard();
    [[nodiscard]] bool inherited() const;

private:
    unsigned generation_;
};

}  // namespace hawser::cxx
