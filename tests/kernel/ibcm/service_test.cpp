// What keeps one client or peer from harming the rest.
#include <infiniband/umad.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "common/base/fd.hpp"
#include "common/kernel/ibcmd_frames.hpp"
#include "common/kernel/ibcmd_socket.hpp"
#include "kernel/ibcm/rig.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

base::Fd raw_client() {
    base::Fd socket{::socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    const sockaddr_un address = *kernel::ibcmd_socket_address(device_name(Side::a));
    assert_ok(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address));
    kernel::ucm::ServiceGreeting greeting;
    assert_int_equal(recv(socket.get(), &greeting, sizeof greeting, 0), sizeof greeting);
    return socket;
}

// A loopback socket whose last close waits a minute, for data that the listener never takes.
base::Fd lingering_socket(const base::Fd& listener) {
    SocketAddress address{"127.0.0.1", 0};
    assert_ok(bind(listener.get(), address, address.length));
    assert_ok(getsockname(listener.get(), address, &address.length));
    assert_ok(listen(listener.get(), 1));
    base::Fd stuck{socket(AF_INET, SOCK_STREAM, 0)};
    const int small = 4096;
    const linger minute{1, 60};
    assert_ok(setsockopt(stuck.get(), SOL_SOCKET, SO_SNDBUF, &small, sizeof small));
    assert_ok(setsockopt(stuck.get(), SOL_SOCKET, SO_LINGER, &minute, sizeof minute));
    assert_ok(connect(stuck.get(), address, address.length));
    const std::vector<char> bytes(65536);
    assert_true(eventually([&] {
        while (send(stuck.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0) {
        }
        tcp_info info{};
        socklen_t size = sizeof info;
        return getsockopt(stuck.get(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_backoff > 0;
    }));
    return stuck;
}

void send_with_descriptor(const base::Fd& client, base::Fd passed) {
    kernel::ucm::ServiceRequest request = kernel::ucm::flatten(kernel::ucm::CreateId{});
    iovec part{&request, sizeof request};
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof(int))] = {};
    const msghdr message{nullptr, 0, &part, 1, space, sizeof space, 0};
    cmsghdr* control = CMSG_FIRSTHDR(&message);
    *control = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int fd = passed.get();
    memcpy(CMSG_DATA(control), &fd, sizeof fd);
    assert_ok(sendmsg(client.get(), &message, 0));
}

int listen_error(uint64_t service_id, uint64_t mask = 0) {
    const Program program{Side::a};
    ib_cm_id* id = program.create();
    const int error = ib_cm_listen(id, htobe64(service_id), htobe64(mask)) == 0 ? 0 : errno;
    assert_ok(ib_cm_destroy_id(id));
    return error;
}

void as_nobody(const std::function<void()>& body) {
    Child{[&] {
        become_nobody();
        body();
        _exit(0);
    }}.join();
}

}  // namespace

TEST(without_a_service_the_log_says_what_to_start) {
    setenv("HAWSER_LOG", "error", 1);
    ibv_context* verbs = open_verbs(Side::a);
    const std::string log = stderr_of([&] {
        assert_null(ib_cm_open_device(verbs));
        assert_int_equal(errno, ENODEV);
    });
    assert_contains(log, "hawser-ibcmd --device rxe0");
    ibv_close_device(verbs);
}

TEST(reserved_service_ids_are_kept_from_ordinary_users) {
    constexpr uint64_t tcp_port = 0x0000000001061d2f;
    {
        const Ibcmd service{Side::a};
        assert_int_equal(listen_error(tcp_port), 0);
        assert_int_equal(listen_error(0x0000000000010050), EINVAL);
        as_nobody([] {
            assert_int_equal(listen_error(test_service), 0);
            assert_int_equal(listen_error(tcp_port), EINVAL);
            assert_int_equal(listen_error(0x1d2f, 0xffff), EINVAL);
            assert_int_equal(listen_error(0x0200000000000001), EINVAL);
        });
    }
    {
        const Ibcmd service{Side::a, "--share-rdma-cm-ids"};
        as_nobody([] { assert_int_equal(listen_error(tcp_port), 0); });
    }
    const Ibcmd service{Side::a, "--private-class"};
    assert_int_equal(listen_error(tcp_port), EINVAL);
}

TEST(a_client_cannot_touch_the_ids_of_another) {
    Rig rig;
    const Program other{Side::a};
    ib_cm_id* own = other.create();
    own->handle = rig.listener->handle;
    ib_cm_attr_param attr{};
    assert_errno(ib_cm_attr_id(own, &attr), ENOENT);
    assert_errno(ib_cm_destroy_id(own), ENOENT);
    rig.connect();
}

TEST(clients_that_break_the_framing_or_never_read_are_dropped) {
    Rig rig;
    const base::Fd silent = raw_client();
    const base::Fd garbled = raw_client();
    assert_ok(send(garbled.get(), "hello", 5, 0));
    char byte = 0;
    assert_int_equal(recv(garbled.get(), &byte, 1, 0), 0);

    const base::Fd deaf = raw_client();
    const kernel::ucm::ServiceRequest request = kernel::ucm::flatten(kernel::ucm::CreateId{});
    while (send(deaf.get(), &request, sizeof request, MSG_NOSIGNAL) > 0) {
    }
    assert_int_equal(rig.service_a.counter("clients"), 2);
    rig.connect();
}

TEST(a_descriptor_that_is_slow_to_close_stalls_nobody) {
    Ibcmd service{Side::a};
    const Program other{Side::a};
    for (const bool left_unread : {false, true}) {
        const base::Fd listener{socket(AF_INET, SOCK_STREAM, 0)};
        base::Fd stuck = lingering_socket(listener);
        const base::Fd client = raw_client();
        service.stop();  // so that the last close is the service's
        assert_ok(left_unread ? send(client.get(), "hello", 5, 0) : 0);
        send_with_descriptor(client, std::move(stuck));
        service.process().signal(SIGCONT);
        other.create();
        assert_true(eventually([&] { return service.counter("clients") == 1; }));
        other.create();
    }
}

TEST(requests_to_absent_hosts_hold_nobody_up) {
    Rig rig;
    Program lost{Side::b};
    for (int host = 100; host < 200; ++host) {
        lost.path.dgid = gid_of(("192.0.2." + std::to_string(host)).c_str());
        lost.send_request();
    }
    const Stopwatch watch;
    rig.connect();
    assert_in_range(watch.milliseconds(), 0, 5000);  // the hundred sends block for a second each
    assert_true(eventually([&] { return rig.service_b.counter("unsent") > 0; }));
}

TEST(one_user_cannot_take_every_descriptor) {
    const Ibcmd service{Side::a, nullptr, 97 + 16};
    ibv_context* verbs = open_verbs(Side::a);
    std::vector<ib_cm_device*> devices;
    while (ib_cm_device* device = ib_cm_open_device(verbs)) {
        devices.push_back(device);
    }
    assert_int_equal(errno, EUSERS);
    assert_int_equal(devices.size(), 4);
    as_nobody([] { assert_int_equal(listen_error(test_service), 0); });
    ib_cm_close_device(devices.back());
    assert_true(eventually([&] { return (devices.back() = ib_cm_open_device(verbs)) != nullptr; }));
    for (ib_cm_device* device : devices) {
        ib_cm_close_device(device);
    }
    ibv_close_device(verbs);
}

TEST(a_program_that_is_out_of_descriptors_is_told_so_and_loses_none) {
    const Ibcmd service{Side::a};
    const Program program{Side::a};
    const int descriptors = open_descriptors();
    rlimit original{};
    assert_ok(getrlimit(RLIMIT_NOFILE, &original));
    const rlimit low{64, original.rlim_max};
    assert_ok(setrlimit(RLIMIT_NOFILE, &low));
    std::vector<base::Fd> fillers;
    while (base::Fd filler{dup(program.device->fd)}) {
        fillers.push_back(std::move(filler));
    }
    for (int spare = 0; spare < 2; ++spare) {  // the second time it is the doorbell that has no room
        assert_null(ib_cm_open_device(program.verbs));
        assert_int_equal(errno, EMFILE);
        program.create();
        fillers.pop_back();
    }
    ib_cm_device* device = ib_cm_open_device(program.verbs);
    assert_non_null(device);
    ib_cm_close_device(device);
    fillers.clear();
    assert_ok(setrlimit(RLIMIT_NOFILE, &original));
    assert_int_equal(open_descriptors(), descriptors);
}

TEST_WITHIN(a_flood_of_requests_is_refused_and_service_resumes, 120) {
    Rig rig;
    for (uint64_t sent = 1; sent <= 1024; ++sent) {
        ib_cm_req_param param = rig.client.request();
        param.max_cm_retries = 15;
        assert_ok(ib_cm_send_req(rig.client.create(), &param));
        if (sent % 64 == 0) {  // more at once would overrun the kernel's receive queue
            assert_true(eventually([&] { return rig.service_a.counter("unread_events") == sent; }));
        }
    }
    ib_cm_id* refused = rig.client.send_request();
    const CmEvent event = rig.client.expect(IB_CM_REJ_RECEIVED);
    assert_ptr_equal(event->cm_id, refused);
    assert_int_equal(event->param.rej_rcvd.reason, IB_CM_REJ_NO_RESOURCES);
    assert_int_equal(rig.service_a.counter("refused_requests"), 1);
    rig.server.expect(IB_CM_REQ_RECEIVED);
    rig.client.send_request();
    assert_true(eventually([&] { return rig.service_a.counter("unread_events") == 1024; }));
}

TEST(malformed_mads_are_counted_and_dropped) {
    Rig rig;
    const int port = umad_open_port(device_name(Side::b), 1);
    assert_ok(port);
    umad_reg_attr send_only{};
    uint32_t agent = 0;
    assert_int_equal(umad_register2(port, &send_only, &agent), 0);
    ibv_qp_attr route{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    assert_ok(ib_cm_init_qp_attr(rig.connect().active, &route, &mask));

    // An attribute that is no CM message, and a REJ with 127 bytes of ARI.
    for (const uint8_t attribute : {uint8_t{0x77}, uint8_t{0x12}}) {
        std::vector<uint8_t> packet(sizeof(ib_user_mad_t) + 256);
        ib_mad_addr_t& to = *umad_get_mad_addr(packet.data());
        to.qpn = htobe32(1);
        to.grh_present = 1;
        to.gid_index = route.ah_attr.grh.sgid_index;
        to.hop_limit = 64;
        memcpy(to.gid, route.ah_attr.grh.dgid.raw, sizeof to.gid);
        auto* mad = static_cast<uint8_t*>(umad_get_mad(packet.data()));
        const uint8_t header[] = {1, 7, 2, 3};
        memcpy(mad, header, sizeof header);
        mad[15] = mad[17] = attribute;
        mad[24 + 9] = 0xfe;
        assert_ok(umad_send(port, static_cast<int>(agent), packet.data(), 256, 0, 0));
    }
    assert_true(eventually([&] { return rig.service_a.counter("malformed") == 2; }));
    umad_close_port(port);
    rig.connect();
}
