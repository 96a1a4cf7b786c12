// The protection domains of one library's connections on one device.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "common/verbs/traits.hpp"

namespace hawser::verbs {

// Memory in these domains must be registered with Traits::pooled_addressing().
template <class Domain>
class DomainPool {
public:
    // `make` gives a result that holds a shared_ptr to a new Domain. A connection gets one of its own while
    // the device's budget and the device itself allow, and after that the least used. May throw bad_alloc.
    template <class Make>
    auto take(const Traits& traits, Make make) -> decltype(make()) {
        if (traits.domain_budget == 0) {
            return make();
        }
        const std::lock_guard lock{mutex_};
        std::erase_if(domains_, [](const std::weak_ptr<Domain>& domain) { return domain.expired(); });
        std::shared_ptr<Domain> least_used;
        for (const std::weak_ptr<Domain>& domain : domains_) {
            if (!least_used || domain.use_count() + 1 < least_used.use_count()) {
                least_used = domain.lock();
            }
        }
        if (domains_.size() < traits.domain_budget || !least_used) {
            auto made = make();
            if (made) {
                domains_.push_back(*made);
            }
            if (made || !least_used) {
                return made;
            }
        }
        return least_used;
    }

private:
    std::mutex mutex_;
    std::vector<std::weak_ptr<Domain>> domains_;
};

}  // namespace hawser::verbs
