#include "librdmacm/rsocket/socket_options.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

namespace hawser::rsocket {
namespace {

using base::Errno;
using base::Result;
using base::Status;

enum class Range { flag, any, byte, not_negative, at_least_one, keepalive };

struct IntOption {
    OptionName option;
    int SocketOptions::* member;
    Range range;
    const char* tcp_default = nullptr;  // the setting that applies while the value is 0
    int last_resort = 0;
};

constexpr IntOption keep_idle{{IPPROTO_TCP, TCP_KEEPIDLE},
                              &SocketOptions::keepalive_idle,
                              Range::keepalive,
                              "tcp_keepalive_time",
                              7200};
constexpr IntOption keep_interval{{IPPROTO_TCP, TCP_KEEPINTVL},
                                  &SocketOptions::keepalive_interval,
                                  Range::keepalive,
                                  "tcp_keepalive_intvl",
                                  75};
constexpr IntOption keep_count{
    {IPPROTO_TCP, TCP_KEEPCNT}, &SocketOptions::keepalive_count, Range::keepalive, "tcp_keepalive_probes", 9};

constexpr std::array int_options{
    IntOption{{SOL_SOCKET, SO_REUSEADDR}, &SocketOptions::reuse_address, Range::flag},
    IntOption{{SOL_SOCKET, SO_REUSEPORT}, &SocketOptions::reuse_port, Range::flag},
    IntOption{{SOL_SOCKET, SO_KEEPALIVE}, &SocketOptions::keepalive, Range::flag},
    IntOption{{SOL_SOCKET, SO_OOBINLINE}, &SocketOptions::oob_inline, Range::flag},
    IntOption{{SOL_SOCKET, SO_BROADCAST}, &SocketOptions::broadcast, Range::flag},
    IntOption{{SOL_SOCKET, SO_PRIORITY}, &SocketOptions::priority, Range::any},
    IntOption{{SOL_SOCKET, SO_RCVLOWAT}, &SocketOptions::receive_low_water, Range::at_least_one},
    IntOption{{IPPROTO_IP, IP_TOS}, &SocketOptions::tos, Range::byte},
    IntOption{{IPPROTO_IPV6, IPV6_TCLASS}, &SocketOptions::tos, Range::byte},
    IntOption{{IPPROTO_IPV6, IPV6_V6ONLY}, &SocketOptions::v6_only, Range::flag},
    IntOption{{IPPROTO_TCP, TCP_NODELAY}, &SocketOptions::no_delay, Range::flag},
    IntOption{{IPPROTO_TCP, TCP_CORK}, &SocketOptions::cork, Range::flag},
    IntOption{{IPPROTO_TCP, TCP_QUICKACK}, &SocketOptions::quick_ack, Range::flag},
    keep_idle,
    keep_interval,
    keep_count,
    IntOption{{IPPROTO_TCP, TCP_USER_TIMEOUT}, &SocketOptions::user_timeout_ms, Range::not_negative},
    IntOption{{SOL_RDMA, connect_timeout}, &SocketOptions::connect_limit_ms, Range::not_negative},
    IntOption{{SOL_RDMA, refuse_iwarp}, &SocketOptions::refuses_iwarp, Range::flag},
    IntOption{{SOL_RDMA, defer_accept}, &SocketOptions::defers_accept, Range::flag},
    IntOption{{SOL_RDMA, vacate_port}, &SocketOptions::vacates_port, Range::flag},
};

struct SizeOption {
    OptionName option;
    uint32_t Sizes::* member;
};

constexpr std::array size_options{
    SizeOption{{SOL_SOCKET, SO_RCVBUF}, &Sizes::receive_buffer},
    SizeOption{{SOL_SOCKET, SO_SNDBUF}, &Sizes::send_buffer},
    SizeOption{{SOL_RDMA, RDMA_SQSIZE}, &Sizes::send_queue},
    SizeOption{{SOL_RDMA, RDMA_RQSIZE}, &Sizes::receive_queue},
    SizeOption{{SOL_RDMA, RDMA_INLINE}, &Sizes::inline_bytes},
    SizeOption{{SOL_RDMA, RDMA_IOMAPSIZE}, &Sizes::iomap_entries},
};

constexpr OptionName receive_timeout_option{SOL_SOCKET, SO_RCVTIMEO};
constexpr OptionName send_timeout_option{SOL_SOCKET, SO_SNDTIMEO};
constexpr OptionName linger_option{SOL_SOCKET, SO_LINGER};
constexpr OptionName congestion_option{IPPROTO_TCP, TCP_CONGESTION};
constexpr size_t path_data_size = 72;
constexpr size_t max_route_paths = 6;

template <class Table>
const typename Table::value_type* entry_for(const Table& table, OptionName option) {
    const auto found =
        std::find_if(table.begin(), table.end(), [&](const auto& entry) { return entry.option == option; });
    return found == table.end() ? nullptr : &*found;
}

template <class T>
Result<T> value_as(OptionValue value) {
    if (value.size() < sizeof(T)) {
        return Errno{EINVAL};
    }
    T result;
    std::memcpy(&result, value.data(), sizeof result);
    return result;
}

Result<int> checked_int(Range range, OptionValue bytes) {
    if (range == Range::byte && bytes.size() == 1) {
        return bytes[0];
    }
    const int value = HAWSER_TRY(value_as<int>(bytes));
    switch (range) {
        case Range::flag:
            return value != 0 ? 1 : 0;
        case Range::byte:
            return value & 0xff;
        case Range::at_least_one:
            return value < 0 ? INT_MAX : std::max(value, 1);
        case Range::not_negative:
            return value >= 0 ? Result<int>{value} : Errno{EINVAL};
        case Range::keepalive:
            return value >= 1 && value <= 32767 ? Result<int>{value} : Errno{EINVAL};
        case Range::any:
            break;
    }
    return value;
}

int value_of(const SocketOptions& options, const IntOption& entry) {
    const int value = std::max(options.*entry.member, 0);
    return value == 0 && entry.tcp_default != nullptr ? tcp_setting(entry.tcp_default, entry.last_resort)
                                                      : value;
}

Result<SocketOptions::Timeout> checked_timeout(OptionValue value) {
    constexpr time_t as_good_as_never = 1'000'000'000;
    const auto time = HAWSER_TRY(value_as<timeval>(value));
    if (time.tv_usec < 0 || time.tv_usec >= 1'000'000) {
        return Errno{EDOM};
    }
    if (time.tv_sec < 0) {
        return SocketOptions::Timeout{0};
    }
    if ((time.tv_sec == 0 && time.tv_usec == 0) || time.tv_sec > as_good_as_never) {
        return SocketOptions::Timeout{};
    }
    return SocketOptions::Timeout{std::chrono::seconds{time.tv_sec} +
                                  std::chrono::microseconds{time.tv_usec}};
}

timeval as_timeval(SocketOptions::Timeout timeout) {
    const int64_t microseconds = timeout ? timeout->count() : 0;
    return {static_cast<time_t>(microseconds / 1'000'000),
            static_cast<suseconds_t>(microseconds % 1'000'000)};
}

}  // namespace

Status OptionReply::put_bytes(const void* bytes, size_t size) const {
    *length_ = static_cast<socklen_t>(std::min<size_t>(*length_, size));
    if (*length_ > 0) {
        std::memcpy(value_, bytes, *length_);
    }
    return {};
}

Status SocketOptions::set(OptionName option, OptionValue value) {
    if (const IntOption* entry = entry_for(int_options, option)) {
        this->*entry->member = HAWSER_TRY(checked_int(entry->range, value));
    } else if (const SizeOption* size = entry_for(size_options, option)) {
        const auto asked = HAWSER_TRY(value_as<uint32_t>(value));
        sizes.*size->member = option.level == SOL_SOCKET ? std::min(asked, Sizes::max_buffer) * 2 : asked;
        sizes.normalise();
    } else if (option == receive_timeout_option) {
        receive_timeout = HAWSER_TRY(checked_timeout(value));
    } else if (option == send_timeout_option) {
        send_timeout = HAWSER_TRY(checked_timeout(value));
    } else if (option == linger_option) {
        linger = HAWSER_TRY(value_as<::linger>(value));
        linger.l_onoff = linger.l_onoff != 0 ? 1 : 0;
    } else if (option == OptionName{SOL_RDMA, RDMA_ROUTE}) {
        if (value.size() % path_data_size != 0 || value.size() > max_route_paths * path_data_size) {
            return Errno{EINVAL};
        }
        route.assign(value.begin(), value.end());
    } else if (option != congestion_option && option != OptionName{IPPROTO_TCP, TCP_MAXSEG}) {
        return Errno{ENOPROTOOPT};
    }
    return {};
}

Status SocketOptions::get(OptionName option, OptionReply reply) const {
    if (const IntOption* entry = entry_for(int_options, option)) {
        return reply.put(value_of(*this, *entry));
    }
    if (const SizeOption* size = entry_for(size_options, option)) {
        return reply.put(sizes.*size->member);
    }
    if (option == receive_timeout_option || option == send_timeout_option) {
        return reply.put(as_timeval(option == send_timeout_option ? send_timeout : receive_timeout));
    }
    if (option == linger_option) {
        return reply.put(linger);
    }
    if (option == congestion_option) {
        return reply.put(std::array<char, 16>{"rdma"});
    }
    return Errno{ENOPROTOOPT};
}

std::chrono::seconds SocketOptions::keepalive_period() const {
    return std::chrono::seconds{value_of(*this, keep_idle)};
}

std::chrono::seconds SocketOptions::keepalive_patience() const {
    return std::chrono::seconds{int64_t{value_of(*this, keep_interval)} * value_of(*this, keep_count)};
}

}  // namespace hawser::rsocket
