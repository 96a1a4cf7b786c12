// The line that HAWSER_LOG=error gives for each failed call and each error event.
#pragma once

#include <rdma/rdma_cma.h>

#include "diagnose/diagnose.hpp"

namespace hawser::rdmacm {

// What a call was given. Addresses left out are the id's own.
struct Call {
    const char* name;
    diagnose::Step step = diagnose::Step::other;
    rdma_cm_id* id = nullptr;
    const sockaddr* local = nullptr;
    const sockaddr* peer = nullptr;
    size_t private_data_length = 0;
};

// Neither throws nor acts on cancellation. A negative error is an EAI_* code.
void report_failure(const Call& call, int error);
void report_event(const rdma_cm_event& event);

}  // namespace hawser::rdmacm
