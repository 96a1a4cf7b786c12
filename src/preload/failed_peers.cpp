#include "preload/failed_peers.hpp"

#include <cerrno>

namespace hawser::preload {

void FailedPeers::remember(const Address& peer, int error, base::Clock::time_point now) {
    for (const int local : {ENOMEM, ENOBUFS, EMFILE, ENFILE, EAGAIN, EPERM, EACCES, EADDRINUSE, EINVAL}) {
        if (error == local) {
            return;
        }
    }
    failures_[count_++ % capacity] = {peer, now + (error == ECONNREFUSED ? refusal_lasts : silence_lasts),
                                      error, era_};
}

int FailedPeers::recall(const Address& peer, base::Clock::time_point now) const {
    for (size_t index = 0; index < std::min(count_, capacity); ++index) {
        const Failure& failure = failures_[index];
        if (now < failure.until && failure.peer.same_host(peer) &&
            (failure.error != ECONNREFUSED || (failure.peer.port() == peer.port() && failure.era == era_))) {
            return failure.error;
        }
    }
    return 0;
}

}  // namespace hawser::preload
