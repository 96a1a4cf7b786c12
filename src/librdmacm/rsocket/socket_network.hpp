// The network namespace of the thread that created a socket. Whatever the socket later makes in the
// kernel is made there, on whichever thread.
#pragma once

#include <memory>

#include "common/base/network_namespace.hpp"
#include "librdmacm/rsocket/poll/sleep.hpp"
#include "librdmacm/rsocket/private_fd.hpp"

namespace hawser::rsocket {

class SocketNetwork {
public:
    SocketNetwork() = default;  // wherever the calling thread is

    // The sockets of one namespace share a descriptor. Without /proc, this is the default.
    static base::Result<SocketNetwork> of_this_thread();
    static void forget_all_after_fork();

    // The body returns a Result, and may replace this object.
    template <class Body>
    std::invoke_result_t<Body> run(Body&& body) const {
        const std::shared_ptr<const PrivateFd> held = namespace_;
        if (!held) {
            return body();
        }
        return base::in_network_namespace(held->get(), [&] {
            const Inside inside;
            return body();
        });
    }

private:
    std::shared_ptr<const PrivateFd> namespace_;
};

}  // namespace hawser::rsocket
