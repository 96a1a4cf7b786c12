// From "host:port" to addresses, without blocking the loop.
#pragma once

#include <memory>
#include <vector>

#include "libhawser/loop/reactor.hpp"

namespace hawser::detail {

// Destroying it abandons the look-up at once.
class NameLookup {
public:
    enum class Purpose { connect, listen };
    using Done = Callback<void(Result<std::vector<Address>>)>;

    explicit NameLookup(Reactor& reactor);
    ~NameLookup();

    // `done` comes from the loop with at least one address or an error, and may destroy this.
    // Names go to a helper thread. May throw bad_alloc.
    Result<> start(std::string_view text, Purpose purpose, Done done);

    [[nodiscard]] Error interruption(std::errc why) const noexcept;

    struct Query;

private:
    void finish();

    Reactor& reactor_;
    Done done_;
    std::shared_ptr<Query> query_;
    Job numeric_;
    Signal answered_;
};

}  // namespace hawser::detail
