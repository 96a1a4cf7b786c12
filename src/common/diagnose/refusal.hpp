// What a peer means when it says no.
#pragma once

#include <optional>

#include "common/diagnose/diagnose.hpp"

namespace hawser::diagnose {

// Nothing if the failure is not a refusal.
std::optional<Diagnosis> explain_refusal(const Failure& failure);

// The peer's address, or "the peer".
std::string peer_text(const Failure& failure);

}  // namespace hawser::diagnose
