// Counts one kind of thing against a quota, by client, by user and in all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "ibcmd/protocol/id_state.hpp"
#include "ibcmd/quotas.hpp"

namespace hawser::ibcmd {

class Usage {
public:
    explicit Usage(Quota quota) : quota_(quota) {}

    [[nodiscard]] bool has_room(Owner owner) const {
        return total_ < quota_.total && count(by_user_, owner.user) < quota_.per_user &&
               count(by_client_, owner.client) < quota_.per_client;
    }
    [[nodiscard]] size_t total() const { return total_; }

    void add(Owner owner) {
        ++by_client_[owner.client];
        ++by_user_[owner.user];
        ++total_;
    }

    void remove(Owner owner) {
        decrease(by_client_, owner.client);
        decrease(by_user_, owner.user);
        --total_;
    }

private:
    using Counts = std::map<uint64_t, size_t>;

    static size_t count(const Counts& counts, uint64_t key) {
        const auto found = counts.find(key);
        return found != counts.end() ? found->second : 0;
    }

    static void decrease(Counts& counts, uint64_t key) {
        if (--counts.at(key) == 0) {
            counts.erase(key);
        }
    }

    Quota quota_;
    Counts by_client_;
    Counts by_user_;
    size_t total_ = 0;
};

}  // namespace hawser::ibcmd
