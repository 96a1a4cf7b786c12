#include "common/diagnose/refusal.hpp"

#include <rdma/rdma_cma.h>

#include <cerrno>
#include <iterator>

#include "common/base/text.hpp"

namespace hawser::diagnose {
namespace {

struct RejectReason {
    int number;
    const char* name;
    const char* fix;
};

constexpr int reason_no_listener = 8;
constexpr int reason_program = 28;
constexpr int datagram_no_listener = 1;
constexpr int datagram_program = 2;

constexpr const char* fix_listener =
    "start the server, or check the address and port; on the peer, `rdma resource show cm_id` lists the "
    "listeners";
constexpr const char* fix_program = "the peer's log or the reject's private data may say why";
// The kernel sends the same reason when it can't hand a request to a program.
constexpr const char* fix_program_or_kernel =
    "see whether the peer's program got the request; if not, check there that it listens on this very "
    "address "
    "(`rdma resource show cm_id`), and that `ip route get` back to this host names the interface that has it";
constexpr const char* fix_resources =
    "try again later; on the peer, `rdma resource show` counts what is in use";
constexpr const char* fix_retry = "connect again, with a new id and a new QP";
constexpr const char* fix_path =
    "the peer can't use the path in the request; run `hawser doctor` on both, and compare their addresses "
    "and "
    "`rdma link show`";
constexpr const char* fix_feature = "the peer lacks a feature that the request asked for; connect without it";
constexpr const char* fix_redirect = "the service has moved; connect to its new port";

constexpr RejectReason reject_reasons[] = {
    {1, "no QP available", fix_resources},
    {2, "no EE context available", fix_resources},
    {3, "no resources available", fix_resources},
    {4, "timeout",
     "the peer gave up waiting, or its program dropped the id; answer connection events promptly"},
    {5, "unsupported request", fix_feature},
    {6, "invalid communication ID", fix_retry},
    {7, "invalid communication instance", fix_retry},
    {reason_no_listener, "invalid service ID", fix_listener},
    {9, "invalid transport type", "use the same QP type at both ends"},
    {10, "stale connection", "the peer still knew this QP from an earlier connection; connect again"},
    {11, "RD channel does not exist", fix_feature},
    {12, "invalid GID", fix_path},
    {13, "invalid LID", fix_path},
    {14, "invalid service level", fix_path},
    {15, "invalid traffic class", fix_path},
    {16, "invalid hop limit", fix_path},
    {17, "invalid packet rate", fix_path},
    {18, "invalid alternate GID", fix_path},
    {19, "invalid alternate LID", fix_path},
    {20, "invalid alternate service level", fix_path},
    {21, "invalid alternate traffic class", fix_path},
    {22, "invalid alternate hop limit", fix_path},
    {23, "invalid alternate packet rate", fix_path},
    {24, "port and CM redirect", fix_redirect},
    {25, "port redirect", fix_redirect},
    {26, "invalid MTU", "give both ends the same MTU, with `sudo ip link set INTERFACE mtu BYTES`"},
    {27, "insufficient responder resources", "ask for a smaller initiator_depth"},
    {reason_program, "consumer defined", fix_program},
    {29, "invalid RNR retry count", "ask for another rnr_retry_count"},
    {30, "duplicate local communication ID", fix_retry},
    {31, "invalid class version", fix_feature},
    {32, "invalid flow label", fix_path},
    {33, "invalid alternate flow label", fix_path},
    {35, "vendor option not supported", "connect without enhanced connection establishment (ECE) options"},
};

RejectReason find_reject_reason(int number) {
    for (const RejectReason& reason : reject_reasons) {
        if (reason.number == number) {
            return reason;
        }
    }
    return {number, "unknown", ""};
}

const char* datagram_status_name(int status) {
    constexpr const char* names[] = {"unsupported service", "rejected", "no QP available", "redirect",
                                     "unsupported version"};
    return status <= static_cast<int>(std::size(names)) ? names[status - 1] : "unknown";
}

Diagnosis refusal_in_words(const Failure& failure, Cause cause, const std::string& detail, const char* fix) {
    const char* pattern = "rejected by %s (%s)";
    if (cause == Cause::nobody_listening) {
        pattern = "nobody is listening on %s (%s)";
    } else if (cause == Cause::rejected_by_program) {
        pattern = "rejected by the program at %s (%s)";
    }
    return {cause, base::format(pattern, peer_text(failure).c_str(), detail.c_str()), fix};
}

Diagnosis explain_reject_reason(const Failure& failure) {
    const RejectReason reason = find_reject_reason(failure.status);
    Cause cause = Cause::rejected;
    if (reason.number == reason_program && !failure.peer_sent_data) {
        return {Cause::rejected_by_program,
                base::format("rejected by the program at %s, or by its kernel (reject reason %d, %s)",
                             peer_text(failure).c_str(), reason.number, reason.name),
                fix_program_or_kernel};
    }
    if (reason.number == reason_no_listener) {
        cause = Cause::nobody_listening;
    } else if (reason.number == reason_program) {
        cause = Cause::rejected_by_program;
    }
    return refusal_in_words(failure, cause, base::format("reject reason %d, %s", reason.number, reason.name),
                            reason.fix);
}

Diagnosis explain_datagram_status(const Failure& failure) {
    const std::string detail =
        base::format("datagram status %d, %s", failure.status, datagram_status_name(failure.status));
    switch (failure.status) {
        case datagram_no_listener:
            return refusal_in_words(failure, Cause::nobody_listening, detail, fix_listener);
        case datagram_program:
            return refusal_in_words(failure, Cause::rejected_by_program, detail, fix_program);
        default:
            return refusal_in_words(failure, Cause::rejected, detail, "");
    }
}

// iWARP runs over TCP, and gives one errno for a closed port and for a program's reject.
Diagnosis explain_iwarp_refusal(const Failure& failure) {
    if (failure.peer_sent_data) {
        return refusal_in_words(failure, Cause::rejected_by_program, "with private data", fix_program);
    }
    if (failure.status == -ECONNRESET) {
        return {
            Cause::rejected_by_program,
            base::format("rejected by the program at %s, or the TCP connection was closed without an answer",
                         peer_text(failure).c_str()),
            "on the peer, `rdma resource show cm_id` shows whether an RDMA program has that port; its log "
            "may "
            "say why"};
    }
    return {Cause::nobody_listening,
            base::format("nobody is listening on %s, or it was rejected by the program there",
                         peer_text(failure).c_str()),
            fix_listener};
}

}  // namespace

const char* reject_reason_name(int reason) {
    return find_reject_reason(reason).name;
}

std::string peer_text(const Failure& failure) {
    const std::string address = address_text(failure.peer);
    return address.empty() ? "the peer" : address;
}

std::optional<Diagnosis> explain_refusal(const Failure& failure) {
    if (failure.event == RDMA_CM_EVENT_REJECTED) {
        return failure.status >= 0 ? explain_reject_reason(failure) : explain_iwarp_refusal(failure);
    }
    if (failure.event == RDMA_CM_EVENT_UNREACHABLE && failure.status > 0) {
        return explain_datagram_status(failure);
    }
    if (failure.event ? failure.status == -ECONNREFUSED : failure.error == ECONNREFUSED) {
        return explain_iwarp_refusal(failure);
    }
    return std::nullopt;
}

}  // namespace hawser::diagnose
