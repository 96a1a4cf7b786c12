// A flag that any thread can set, and that any loop can wait for.
#pragma once

#include <hawser/loop.hpp>

namespace hawser {

namespace detail {
template <class T>
class SharedWaitQueue;
}

// A copy names the same flag.
class HAWSER_API Event {
public:
    Event();  // not set; may throw std::bad_alloc
    Event(const Event& other) noexcept;
    Event& operator=(const Event& other) noexcept;
    ~Event();

    void set() const noexcept;  // every wait succeeds, now and until reset()
    void reset() const noexcept;
    [[nodiscard]] bool is_set() const noexcept;

    // Call it on the thread of that loop.
    Operation<> wait(Loop& loop, const Until& until) const;

private:
    std::shared_ptr<detail::SharedWaitQueue<void>> state_;
};

}  // namespace hawser
