// Soft iWARP raises SIGPIPE in a post during which the peer's reset arrives. That moment is too short to aim
// at, so this has every post on the device raise it. Use it once in a process.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <csignal>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

class SigpipeInPosts {
public:
    explicit SigpipeInPosts(ibv_context* device) {
        need_the_guest();
        if (!on_iwarp()) {
            skip_test("only soft iWARP raises it");
        }
        std::signal(SIGPIPE, [](int) { ++delivered; });
        static const auto device_post_send = device->ops.post_send;
        device->ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
            ++raised;
            std::raise(SIGPIPE);
            return device_post_send(qp, request, refused);
        };
    }

    // The program's own signal must still arrive.
    static void assert_none_arrived() {
        assert_true(raised > 0);
        assert_int_equal(delivered, 0);
        std::raise(SIGPIPE);
        assert_int_equal(delivered, 1);
    }

private:
    static inline std::atomic<int> raised;
    static inline std::atomic<int> delivered;
};

}  // namespace hawser::test
