// The calls in which a device sends on a connection, made so that the program gets no SIGPIPE.
#pragma once

#include "common/base/threads/muted_signal.hpp"
#include "common/verbs/traits.hpp"

namespace hawser::verbs {

[[gnu::cold]] int post_send_muted(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused);

// The first argument is Traits::post_raises_sigpipe.
[[gnu::always_inline]] inline int post_send(bool raises_sigpipe, ibv_qp* qp, ibv_send_wr* first,
                                            ibv_send_wr** refused) {
    return raises_sigpipe ? post_send_muted(qp, first, refused) : ibv_post_send(qp, first, refused);
}

// The call connects, accepts or rejects. libhawser uses this too, since it may run on rdma-core's librdmacm.
template <class Call>
auto send_handshake(const TransportTraits& traits, Call call) {
    if (traits.has_silent_handshake) {
        return call();
    }
    const base::MutedSignal muted{SIGPIPE};
    return call();
}

}  // namespace hawser::verbs
