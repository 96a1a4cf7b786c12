// What each kind of device needs from its user. It is worked out here, from what the device reports.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>

#include "common/verbs/memory.hpp"

namespace hawser::verbs {

// What follows from the transport alone. The values shown are those of InfiniBand and RoCE.
struct TransportTraits {
    // A null device, as in an id that is not yet bound, gets the values shown.
    static const TransportTraits& of(const ibv_context* device);

    bool has_immediate_data = true;
    bool has_datagrams = true;
    bool has_path_records = true;

    // A send or write completes only when the peer's device has it. On iWARP it does when TCP has it.
    bool completion_means_delivery = true;
    // The connection manager tells of the peer's going, and a disconnect waits for the peer's answer.
    // On iWARP the device closes its TCP connection: the QP stops at once, and its work is flushed.
    bool disconnects_by_message = true;
    // A reply's event gives the read depths as this end may use them. iWARP's drivers differ on that.
    bool reply_gives_read_depths = true;
    // A message that finds no receive is sent again. On iWARP it ends the connection.
    bool has_rnr_retry = true;
    // The end that accepts may send before it has received.
    bool acceptor_may_send_first = true;
    // An unanswered connect or accept can be given up. On iWARP destroying its id or QP blocks, and on
    // soft iWARP so does the connect call.
    bool can_withdraw_handshake = true;
    // The QP has a fixed path, and an ACK time-out for lost packets. On iWARP both are TCP's business.
    bool has_fixed_path = true;
    // The ports are not TCP's. An iWARP listener takes the TCP port of the same number.
    bool has_own_ports = true;
    // No call of the handshake raises a signal. Soft iWARP writes its part to a TCP socket in the calling
    // thread.
    bool has_silent_handshake = true;

    // The bytes of private data that each message has room for.
    uint8_t most_request_data = 56;
    uint8_t most_accept_data = 196;
    uint8_t most_reject_data = 148;

    ibv_qp_state disconnect_state = IBV_QPS_ERR;
    // What memory needs in order to be the target of a read. iWARP delivers the answer as a remote write.
    int read_target_access = IBV_ACCESS_LOCAL_WRITE;
};

struct Traits : TransportTraits {
    static Traits of(const ibv_context& device, const ibv_device_attr& limits);

    // Soft iWARP's kernel driver follows a null pointer if a TCP server's answer is not MPA.
    bool faults_on_foreign_reply = false;
    // Soft iWARP refuses a receive with no scatter entry. Some cards read an empty entry as 2 GiB.
    bool receive_needs_entry = false;
    // Soft iWARP's provider takes a queue at mapping offset 576 KiB for a failure.
    bool has_bad_mapping_offset = false;
    // Soft iWARP gives IBV_WC_LOC_QP_OP_ERR to the request that it was sending when its connection broke.
    bool blames_interrupted_send = false;
    // Soft iWARP writes to its TCP socket in the posting thread, which gets a SIGPIPE if the peer has just
    // gone.
    bool post_raises_sigpipe = false;
    // A request of this length or more must be signalled. Soft iWARP lends the whole pages of an
    // unsignalled one to TCP, which may read them long after a later request has completed.
    uint32_t signal_from = UINT32_MAX;
    // A payload up to this size must be inline. Soft iWARP's own thread can take itself for the posting call,
    // and then fails to read so short a payload by its user address.
    uint32_t least_inline = 0;

    // Soft iWARP lets a later request complete before an earlier read.
    bool overtakes_reads = false;

    // A memory window can give the peer of one QP part of a registration that no other peer can reach. That
    // fails where the target of a read needs remote write access.
    bool advertises_windows = false;
    // On Soft-RoCE the key of a window reaches all of its registration.
    bool ignores_window_bounds = false;

    // Destroying a QP of Soft-RoCE waits for its packets to leave the host, and the QP goes on sending
    // meanwhile. After 50 s the kernel frees it all the same, and crashes at the next of those packets.
    bool destroy_waits_for_packets = false;

    // How many protection domains a library may take for its connections. 0 means one for each.
    unsigned domain_budget = 0;

    [[nodiscard]] Addressing pooled_addressing() const {
        return domain_budget != 0 ? Addressing::secret : Addressing::natural;
    }

    // Whether the status says only that the connection has ended, and not why.
    [[nodiscard]] bool is_flush(ibv_wc_status status) const {
        return status == IBV_WC_WR_FLUSH_ERR || (blames_interrupted_send && status == IBV_WC_LOC_QP_OP_ERR);
    }
};

// An ACK time-out of N means 2^N of these.
constexpr std::chrono::nanoseconds ack_time_unit{4096};

// The provider of mlx5 refuses to bind a longer one.
constexpr size_t largest_window = size_t{1} << 31;

// No device checks the key of an empty read or write, but iWARP cards reserve key 0.
constexpr uint32_t key_for_empty_transfer = 1;

}  // namespace hawser::verbs
