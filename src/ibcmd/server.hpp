// The event loop, which joins the broker to the clients' sockets and the device's ports.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ibcmd/broker.hpp"
#include "ibcmd/client_socket.hpp"
#include "ibcmd/mad_port.hpp"
#include "ibcmd/sender.hpp"
#include "ibcmd/verbs_device.hpp"

namespace hawser::ibcmd {

struct ServerSettings {
    std::string device;
    uint8_t management_class = standard_class;
    bool share_rdma_cm_ids = false;
};

class Server {
public:
    // Both throw Failure. Clients can connect as soon as the constructor returns.
    explicit Server(ServerSettings settings);
    void run_until_signalled();

private:
    enum class Source : uint8_t { signals, device, new_clients, port, client };

    void open_ports();
    base::Status watch(int fd, Source source, uint64_t index = 0);
    void wait_and_handle();
    void handle(Source source, uint64_t index);
    void handle_signal();
    void accept_client();
    base::Status admit(ClientSocket& socket);
    void serve_client(ClientId client);
    void read_port(const MadPort& port);
    void carry_out_actions();
    void print_counters();

    const ServerSettings settings_;
    base::Fd signals_;  // first, since threads must inherit the mask
    VerbsDevice device_;
    ServiceSocket socket_;
    std::vector<MadPort> ports_;
    Broker broker_;
    Sender sender_;
    base::Fd epoll_;
    std::map<ClientId, ClientSocket> clients_;
    std::optional<Time> resume_accepting_;
    bool stopping_ = false;
};

}  // namespace hawser::ibcmd
