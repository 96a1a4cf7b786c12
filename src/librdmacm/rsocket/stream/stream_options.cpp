// The options of a stream that act on its id, or report its state.
#include <infiniband/sa.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <algorithm>
#include <cstring>

#include "common/base/byte_order.hpp"
#include "common/base/c_edge.hpp"
#include "librdmacm/rsocket/paths.hpp"
#include "librdmacm/rsocket/stream/stream_socket.hpp"

namespace hawser::rsocket {
namespace {

constexpr uint32_t usual_segment_size = 2048;

ibv_path_data path_data_of(const ibv_sa_path_rec& path) {
    const auto selected = [](uint8_t selector, uint8_t value) {
        return static_cast<uint8_t>(selector << 6 | value);
    };
    return {.flags = path.preference,
            .path = {.dgid = path.dgid,
                     .sgid = path.sgid,
                     .dlid = path.dlid,
                     .slid = path.slid,
                     .flowlabel_hoplimit =
                         base::big_endian(base::big_endian(path.flow_label) << 8 | path.hop_limit),
                     .tclass = path.traffic_class,
                     .reversible_numpath = static_cast<uint8_t>(path.reversible != 0 ? 0x81 : 0x01),
                     .pkey = path.pkey,
                     .qosclass_sl = base::big_endian(uint16_t{path.sl}),
                     .mtu = selected(path.mtu_selector, path.mtu),
                     .rate = selected(path.rate_selector, path.rate),
                     .packetlifetime = selected(path.packet_life_time_selector, path.packet_life_time)}};
}

}  // namespace

base::Status StreamSocket::set_option(OptionName option, OptionValue value) {
    const Lock lock = HAWSER_TRY(enter());
    const bool started = state_ > State::listening;
    if (option.level == SOL_RDMA && option.name >= 0 && option.name <= RDMA_ROUTE && started) {
        return base::Errno{EINVAL};
    }
    if (option.level == IPPROTO_IPV6 && family() != AF_INET6) {
        return base::Errno{ENOPROTOOPT};
    }
    if (option == OptionName{IPPROTO_IPV6, IPV6_V6ONLY} && (id_ || state_ != State::fresh)) {
        return base::Errno{EINVAL};
    }
    if (option == OptionName{SOL_RDMA, vacate_port}) {
        return set_vacate_port(value);
    }
    const Sizes before = options_.sizes;
    HAWSER_TRY(options_.set(option, value));
    if (connection_.path() != nullptr || (connector_ && connector_->has_buffers())) {
        options_.sizes = before;  // the buffers exist
    }
    if (id_ && !(connector_ && connector_->has_lent_id())) {
        static_cast<void>(configure_id(option));  // too late is no error for TCP
    }
    if (option == OptionName{SOL_SOCKET, SO_KEEPALIVE} || option == OptionName{IPPROTO_TCP, TCP_KEEPIDLE} ||
        option == OptionName{IPPROTO_TCP, TCP_USER_TIMEOUT}) {
        connection_.restart_probes();
    } else if ((option == OptionName{IPPROTO_TCP, TCP_NODELAY} && options_.no_delay != 0) ||
               (option == OptionName{IPPROTO_TCP, TCP_CORK} && options_.cork == 0)) {
        connection_.push();
    } else if (state_ == State::listening) {
        listener_->answer_requests();
    }
    publish();
    return {};
}

base::Status StreamSocket::set_vacate_port(OptionValue value) {
    if (state_ != State::listening) {
        return base::Errno{EINVAL};
    }
    HAWSER_TRY(options_.set({SOL_RDMA, vacate_port}, value));
    if (options_.vacates_port != 0) {
        id_.reset();
        return {};
    }
    const base::Status back = base::guarded([&] { return network_.run([&] { return listen_again(); }); });
    options_.vacates_port = id_ ? 0 : 1;
    return back;
}

base::Status StreamSocket::configure_id(OptionName option) {
    if (option == OptionName{SOL_SOCKET, SO_REUSEADDR}) {
        return id_->set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &options_.reuse_address,
                               sizeof(int));
    }
    if (option == OptionName{IPPROTO_IPV6, IPV6_V6ONLY}) {
        return id_->set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &options_.v6_only, sizeof(int));
    }
    if (option == OptionName{IPPROTO_IP, IP_TOS} || option == OptionName{IPPROTO_IPV6, IPV6_TCLASS}) {
        const auto tos = static_cast<uint8_t>(options_.tos);
        return id_->set_option(RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
    }
    return {};
}

base::Status StreamSocket::get_option(OptionName option, OptionReply reply) {
    const Lock lock = HAWSER_TRY(enter());
    if (const std::optional<int> value = live_option(option)) {
        return reply.put(*value);
    }
    if (option == OptionName{SOL_RDMA, RDMA_ROUTE}) {
        return get_route(reply);
    }
    if (option == OptionName{IPPROTO_TCP, TCP_INFO}) {
        return get_tcp_info(reply);
    }
    return options_.get(option, reply);
}

std::optional<int> StreamSocket::live_option(OptionName option) {
    if (option == OptionName{IPPROTO_TCP, TCP_MAXSEG}) {
        return segment_size();
    }
    if (option == OptionName{SOL_RDMA, bytes_readable}) {
        refresh();
        return connection_.readable();
    }
    if (option == OptionName{SOL_RDMA, bytes_unsent}) {
        return connection_.path() != nullptr ? path().unsent() : 0;
    }
    if (option == OptionName{SOL_RDMA, connections_waiting}) {
        return listener_ ? listener_->size() : 0;
    }
    switch (option.level == SOL_SOCKET ? option.name : -1) {
        case SO_ERROR:
            refresh();
            return take_error(0).code;
        case SO_TYPE:
            return SOCK_STREAM;
        case SO_DOMAIN:
            return family();
        case SO_PROTOCOL:
            return IPPROTO_TCP;
        case SO_ACCEPTCONN:
            return state_ == State::listening ? 1 : 0;
        case SO_SNDLOWAT:
            return 1;
        default:
            return std::nullopt;
    }
}

// The id's route holds still only once it is connected.
uint32_t StreamSocket::segment_size() const {
    return live() && id_->route.num_paths > 0 ? mtu_of(*id_->route.path_rec) : usual_segment_size;
}

base::Status StreamSocket::get_route(OptionReply reply) const {
    if (*reply.length() < sizeof(ibv_path_data)) {
        return base::Errno{EINVAL};
    }
    std::vector<uint8_t> paths = options_.route;
    if (live() && paths.empty()) {
        paths.resize(id_->route.num_paths * sizeof(ibv_path_data));
        for (int i = 0; i < id_->route.num_paths; ++i) {
            const ibv_path_data path = path_data_of(id_->route.path_rec[i]);
            std::memcpy(&paths[i * sizeof path], &path, sizeof path);
        }
    }
    const size_t whole = *reply.length() / sizeof(ibv_path_data) * sizeof(ibv_path_data);
    return reply.put_bytes(paths.data(), std::min(paths.size(), whole));
}

base::Status StreamSocket::get_tcp_info(OptionReply reply) const {
    tcp_info info{};
    if (state_ == State::listening) {
        info.tcpi_state = TCP_LISTEN;
    } else if (setting_up()) {
        info.tcpi_state = state_ == State::accepting ? TCP_ESTABLISHED : TCP_SYN_SENT;
    } else {
        info.tcpi_state = state_ == State::fresh ? uint8_t{TCP_CLOSE} : connection_.tcp_state();
    }
    info.tcpi_snd_mss = info.tcpi_rcv_mss = info.tcpi_advmss = info.tcpi_pmtu = segment_size();
    info.tcpi_snd_cwnd = options_.sizes.send_queue;
    info.tcpi_rcv_space = options_.sizes.receive_buffer;
    return reply.put(info);
}

}  // namespace hawser::rsocket
