// Tells an object that it is a copy in a forked child, whose destructor must leave the parent's
// kernel objects alone.
#pragma once

namespace hawser::detail {

class ForkGuard {
public:
    ForkGuard();
    [[nodiscard]] bool inherited() const;

    // False for null, and in a child, where the object is left reachable for the sake of leak checkers.
    [[nodiscard]] bool may_destroy(const void* object) const noexcept;

    // Destroys what the owner holds, except in a child.
    template <class Owner>
    void reset(Owner& owner) const noexcept {
        if (may_destroy(owner.get())) {
            owner.reset();
        }
        static_cast<void>(owner.release());
    }

private:
    unsigned generation_;
};

}  // namespace hawser::detail
