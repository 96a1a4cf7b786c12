// Choices for connecting, listening and accepting: Options{}.source("192.0.2.1").private_data("hi").
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include <hawser/result.hpp>

struct ibv_context;
struct ibv_qp_init_attr;

namespace hawser {

class Connection;
namespace detail {
struct ConnectSettings;
}

// Setters copy what they are given. A value out of range fails the operation that uses it.
class HAWSER_API Options {
public:
    Options() noexcept;
    Options(const Options& other);
    Options(Options&& other) noexcept;
    Options& operator=(Options other) noexcept;
    ~Options();

    // At most 56 bytes to connect and 196 to accept; 251 on iWARP.
    Options& private_data(Bytes data);

    // Connecting.
    Options& source(std::string_view address);                  // numeric; the port is optional
    Options& resolve_timeout(std::chrono::milliseconds total);  // for each address; default 10 s

    // Called when the QP exists and the peer can't yet send, to post receives. It is called
    // again, with a new QP, for each address tried.
    Options& before_connect(std::function<Result<>(Connection&)> hook);

    // Listening.
    Options& backlog(unsigned requests);  // default 1024
    Options& reuse_address(bool reuse);   // default true for a listener

    // The queue pair.
    Options& send_depth(unsigned requests);      // default 16
    Options& receive_depth(unsigned requests);   // default 16
    Options& scatter_gather(unsigned entries);   // default 1
    Options& inline_size(unsigned bytes);        // default 0
    Options& read_depth(unsigned reads);         // RDMA reads in flight each way; default the device's most
    Options& tos(unsigned type_of_service);      // 0-255
    Options& ack_timeout(unsigned exponent);     // 4.096 us * 2^exponent, 0-31
    Options& retry_count(unsigned retries);      // 0-7; default 6
    Options& rnr_retry_count(unsigned retries);  // 0-7; default 7, which means for ever
    Options& private_domain(bool is_private);    // a protection domain for this connection alone

    // May change the attributes just before the QP is made, say to name the program's own CQs or SRQ.
    Options& customize_qp(std::function<void(ibv_context*, ibv_qp_init_attr&)> hook);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL detail::ConnectSettings& settings();

    std::unique_ptr<detail::ConnectSettings> state_;
};

}  // namespace hawser
