// One try of one address, step by step. It uses the C API, so it meets what C programs meet.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include <hawser/address.hpp>

#include "cli/commands.hpp"
#include "common/base/deadline.hpp"
#include "common/diagnose/diagnose.hpp"

namespace hawser::cli {

// After a step has returned false, diagnosis() says why. Either address may be empty.
class Attempt {
public:
    Attempt(const Address& source, const Address& peer, Seconds timeout);

    bool bind();
    bool resolve();
    [[nodiscard]] const Address& source() const { return source_; }  // as either of those has completed it

    // These come after resolve().
    [[nodiscard]] const rdma_cm_id& id() const { return *id_; }
    [[nodiscard]] bool needs_known_listener() const;
    bool find_listener();  // true too if nothing at all has the TCP port
    [[nodiscard]] bool found_listener() const { return found_listener_; }
    bool connect();  // and disconnects. It calls find_listener() where the device needs that

    // The connect failed, but the reject came from a Hawser stream or mesh, which turns strangers away.
    [[nodiscard]] bool refused_by_link() const { return refused_by_link_; }
    [[nodiscard]] diagnose::Diagnosis diagnosis() const;

private:
    bool open();
    bool resolve_address();
    bool called(int returned);
    bool await(rdma_cm_event_type wanted);

    Address source_;
    Address peer_;
    base::Deadline deadline_;
    diagnose::Failure failure_;
    const char* stranger_ = nullptr;  // what a TCP peer did, in place of an iWARP answer
    bool found_listener_ = false;
    bool refused_by_link_ = false;
    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_{nullptr,
                                                                                ::rdma_destroy_event_channel};
    std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)> id_{nullptr, ::rdma_destroy_ep};
};

// Whether the kernel would fault if the device connected to a TCP server that is no iWARP listener.
bool faults_on_foreign_reply(ibv_context* device);

}  // namespace hawser::cli
