// A completion queue whose descriptor the child of a fork closes.
#pragma once

#include "common/verbs/completions.hpp"
#include "librdmacm/rsocket/private_fd.hpp"

namespace hawser::rsocket {

class Completions : public verbs::Completions {
public:
    static base::Result<Completions> create(ibv_context* device, uint32_t entries) {
        return Completions{HAWSER_TRY(verbs::Completions::create(device, entries))};
    }

private:
    explicit Completions(verbs::Completions plain) : verbs::Completions(std::move(plain)), mark_(fd()) {}

    CloseOnFork mark_;
};

}  // namespace hawser::rsocket
