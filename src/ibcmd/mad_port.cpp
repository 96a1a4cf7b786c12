#include "ibcmd/mad_port.hpp"

#include <infiniband/umad.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>

#include "common/base/byte_order.hpp"

namespace hawser::ibcmd {
namespace {

constexpr uint32_t general_services_qp = 1;
constexpr uint32_t general_services_qkey = 0x80010000;
constexpr size_t largest_mad = 2048;  // Omni-Path's

// libibumad's header, with room for a MAD behind it.
class UmadBuffer {
public:
    void* get() { return bytes_; }
    ib_mad_addr_t& address() { return *umad_get_mad_addr(bytes_); }
    uint8_t* mad() { return static_cast<uint8_t*>(umad_get_mad(bytes_)); }

private:
    alignas(uint64_t) uint8_t bytes_[sizeof(ib_user_mad_t) + largest_mad]{};
};

MadAddress address_in(const ib_mad_addr_t& from, uint8_t port) {
    MadAddress address{port, from.pkey_index, base::big_endian(from.lid), from.sl, from.path_bits};
    if (from.grh_present != 0) {
        address.global = true;
        address.remote_gid = std::bit_cast<Gid>(from.gid);
        address.gid_index = from.gid_index;
        address.hop_limit = from.hop_limit;
        address.traffic_class = from.traffic_class;
        address.flow_label = base::big_endian(from.flow_label);
    }
    return address;
}

void store_address(const MadAddress& address, ib_mad_addr_t& to) {
    to.qpn = base::big_endian(general_services_qp);
    to.qkey = base::big_endian(general_services_qkey);
    to.pkey_index = address.pkey_index;
    to.lid = base::big_endian(address.remote_lid);
    to.sl = address.sl;
    to.path_bits = address.path_bits;
    to.grh_present = address.global ? 1 : 0;
    std::copy(address.remote_gid.begin(), address.remote_gid.end(), to.gid);
    to.gid_index = address.gid_index;
    to.hop_limit = address.hop_limit;
    to.traffic_class = address.traffic_class;
    to.flow_label = base::big_endian(address.flow_label);
}

base::Result<base::Fd> open_umad(const std::string& device, uint8_t port) {
    static std::mutex opening;  // libibumad sets globals here
    const std::lock_guard lock{opening};
    errno = 0;
    const int fd = umad_open_port(device.c_str(), port);
    if (fd < 0) {
        return base::Errno{errno == EACCES || errno == EMFILE ? errno : -fd};
    }
    return base::Fd{fd};
}

}  // namespace

base::Result<MadPort> MadPort::open_receiver(const std::string& device, uint8_t port,
                                             uint8_t management_class) {
    base::Fd fd = HAWSER_TRY(open_umad(device, port));
    umad_reg_attr wanted{management_class, class_version};
    wanted.method_mask[0] = uint64_t{1} << send_method;
    uint32_t agent = 0;
    if (const int error = umad_register2(fd.get(), &wanted, &agent); error != 0) {
        return base::Errno{error == EINVAL ? EADDRINUSE : error};
    }
    HAWSER_TRY(base::set_nonblocking(fd.get()));
    return MadPort{std::move(fd), agent, port};
}

base::Result<MadPort> MadPort::open_sender(const std::string& device, uint8_t port) {
    base::Fd fd = HAWSER_TRY(open_umad(device, port));
    umad_reg_attr no_class{};
    uint32_t agent = 0;
    if (const int error = umad_register2(fd.get(), &no_class, &agent); error != 0) {
        return base::Errno{error};
    }
    return MadPort{std::move(fd), agent, port};
}

base::Result<MadPort::Packet> MadPort::receive() const {
    UmadBuffer buffer;
    int length = largest_mad;
    if (umad_recv(fd_.get(), buffer.get(), &length, 0) < 0) {
        return base::last_errno();
    }
    Packet packet{address_in(buffer.address(), port_), {}, std::min<size_t>(length, sizeof(Mad))};
    std::memcpy(packet.mad.data(), buffer.mad(), packet.size);
    return packet;
}

base::Status MadPort::send(const MadAddress& to, const Mad& mad) const {
    constexpr std::chrono::microseconds first_pause{50};
    constexpr std::chrono::microseconds last_pause{51200};
    UmadBuffer buffer;
    store_address(to, buffer.address());
    std::memcpy(buffer.mad(), mad.data(), mad.size());
    // The kernel says EINVAL while a MAD with the same transaction id is still on its way out.
    for (auto pause = first_pause;; pause *= 2) {
        if (umad_send(fd_.get(), static_cast<int>(agent_), buffer.get(), sizeof mad, 0, 0) == 0) {
            return {};
        }
        if (errno != EINVAL || pause > last_pause) {
            return base::last_errno();
        }
        std::this_thread::sleep_for(pause);
    }
}

}  // namespace hawser::ibcmd
