// Where iWARP devices depart from the verbs' rules.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace hawser::verbs {

// Soft iWARP lends the pages of an unsignalled request to TCP, which may read them long after a later
// request has completed. It copies a signalled one, and any that is smaller than a page.
constexpr bool must_signal_on_iwarp(uint32_t length) {
    return length >= 4096;
}

// Soft iWARP blames itself for the request that it was sending when its TCP connection broke.
constexpr bool broke_while_sending_on_iwarp(ibv_wc_status status) {
    return status == IBV_WC_LOC_QP_OP_ERR;
}

}  // namespace hawser::verbs
