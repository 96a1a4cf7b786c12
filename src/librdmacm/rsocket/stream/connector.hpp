// One try at connecting. The service thread takes it from step to step, under the socket's lock.
#pragma once

#include "common/base/socket_address.hpp"
#include "common/verbs/iwarp_request.hpp"
#include "librdmacm/rsocket/service/service.hpp"
#include "librdmacm/rsocket/socket_options.hpp"
#include "librdmacm/rsocket/stream/data_path.hpp"

namespace hawser::rsocket {

class SocketConnector {
public:
    // It keeps `local` up to date, and stores in the options the sizes that it gets.
    SocketConnector(cm::Id& id, SocketAddress& local, const SocketAddress& peer, SocketOptions& options,
                    const Ticket& ticket)
        : id_(id), local_(local), peer_(peer), options_(options), ticket_(ticket) {}

    base::Status start() { return resolve(); }

    // Gives the data path once the peer has accepted, and until then null.
    base::Result<std::unique_ptr<DataPath>> advance(const ServiceEvent& event);

    // The errno of an iWARP request that has failed, or 0. The ticket is called when there is one.
    int take_failure();

    [[nodiscard]] bool has_buffers() const { return path_ != nullptr; }
    [[nodiscard]] bool has_lent_id() const { return iwarp_request_ != nullptr; }

    // Call this before destroying the id. A request that can't be withdrawn takes the id with it.
    void give_up(cm::IdPtr& id);

private:
    struct Remains {
        Ticket keeps_channel;
        cm::IdPtr id;
        std::unique_ptr<DataPath> path;
    };

    base::Status resolve();
    base::Status take_next_step(const ServiceEvent& event);
    base::Status send_request();
    base::Status send_on_own_thread(const rdma_conn_param& request);

    cm::Id& id_;
    SocketAddress& local_;
    const SocketAddress& peer_;
    SocketOptions& options_;
    const Ticket& ticket_;
    bool has_address_ = false;
    int resolve_attempts_ = 0;
    std::unique_ptr<DataPath> path_;
    std::unique_ptr<verbs::IwarpRequest> iwarp_request_;  // until it is answered, the id is its thread's
    Remains* remains_ = nullptr;  // owned by that request, which destroys them if it is abandoned
};

}  // namespace hawser::rsocket
