// The line that HAWSER_LOG=error gives for each failed call and each error event.
#pragma once

#include <rdma/rdma_cma.h>

#include "common/diagnose/diagnose.hpp"

namespace hawser::rdmacm {

// What a call was given. Addresses left out are the id's own.
struct Call {
    const char* name;
    diagnose::Step step = diagnose::Step::other;
    rdma_cm_id* id = nullptr;
    const sockaddr* local = nullptr;
    const sockaddr* peer = nullptr;
    size_t private_data_length = 0;
    bool polls = false;  // on a non-blocking channel, its EAGAIN means that nothing has come yet
};

// Neither throws nor acts on cancellation. A negative error is an EAI_* code.
void report_failure(const Call& call, int error);
void report_event(const rdma_cm_event& event);

// For a thread to which a refusal or a silent peer is no failure.
inline thread_local bool expects_error_events = false;

// For rsocket calls. It gives only the errno, since the rsocket code logs the cause where it knows one.
// It never allocates.
void report_socket_failure(const char* name, int error);

}  // namespace hawser::rdmacm
