// Makes a TCP connection to each address of a "host:port" in turn, until one answers.
#pragma once

#include "libhawser/carrier/tcp/sockets.hpp"
#include "libhawser/connect/name_lookup.hpp"

namespace hawser::detail {

class TcpConnector {
public:
    // It comes once, from the loop, and may destroy the connector.
    using Done = Callback<void(Result<TcpSocket>)>;

    TcpConnector(Reactor& reactor, ConnectSettings settings, Done done);

    // May throw bad_alloc.
    Result<> start(std::string_view target, Clock::time_point deadline);

    [[nodiscard]] Address peer_address() const { return addresses_[index_]; }
    [[nodiscard]] Error interruption(std::errc why) const noexcept;

private:
    void on_addresses(Result<std::vector<Address>> found);
    void try_address();
    Result<> send_request();
    void on_answer();
    void try_next(const Error& why);
    [[nodiscard]] Site site() const { return {Step::connect, source_, peer_address()}; }

    ConnectSettings settings_;
    Done done_;
    Address source_;
    Clock::time_point deadline_;
    std::vector<Address> addresses_;
    size_t index_ = 0;
    NameLookup lookup_;
    TcpSocket socket_;
    Watch watch_;
    Timer next_address_;
};

}  // namespace hawser::detail
