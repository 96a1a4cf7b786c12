// A completion queue whose descriptor the child of a fork closes.
#pragma once

#include "common/verbs/completions.hpp"
#include "librdmacm/rsocket/private_fd.hpp"

namespace hawser::rsocket {

class PrivateCompletions : public verbs::Completions {
public:
    static base::Result<PrivateCompletions> create(ibv_context* device, uint32_t entries) {
        return PrivateCompletions{HAWSER_TRY(verbs::Completions::create(device, entries))};
    }

private:
    explicit PrivateCompletions(verbs::Completions plain)
        : verbs::Completions(std::move(plain)), mark_(fd()) {}

    CloseOnFork mark_;
};

}  // namespace hawser::rsocket
