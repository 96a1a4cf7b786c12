// Whether a TCP port belongs to an iWARP listener, found out without the kernel's iWARP driver.
#pragma once

#include <hawser/address.hpp>

#include "common/base/deadline.hpp"
#include "common/base/result.hpp"

namespace hawser::cli {

enum class MpaAnswer {
    listener,     // it answered in MPA, iWARP's handshake
    other_bytes,  // it is some other server
    closed,       // it took the TCP connection, and closed it without a word
    silent,       // it took the TCP connection, and said nothing
};

// Sends a request that asks for MPA markers. Soft iWARP rejects that by itself, so its program sees nothing.
// A card passes it on to its program. An error is that of the TCP connect.
base::Result<MpaAnswer> ask_in_mpa(const Address& local, const Address& peer, base::Deadline deadline);

}  // namespace hawser::cli
