#include "kernel/ibcm/rig.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace hawser::test {
namespace {

constexpr int event_patience_ms = 30000;

CmEvent any_event(ib_cm_device* device) {
    ib_cm_event* event = nullptr;
    assert_ok(ib_cm_get_event_timed(device, event_patience_ms, &event));
    return CmEvent{event};
}

}  // namespace

const char* device_name(Side side) {
    return side == Side::a ? "rxe0" : "rxe1";
}

Ibcmd::Ibcmd(Side side, const char* option, int descriptor_limit) {
    int ends[2];
    assert_ok(pipe2(ends, O_CLOEXEC));
    process_.emplace([&] {
        const char* build = getenv("BUILD");
        const std::string program = std::string{build != nullptr ? build : "."} + "/src/ibcmd/hawser-ibcmd";
        const rlimit limit{static_cast<rlim_t>(descriptor_limit), static_cast<rlim_t>(descriptor_limit)};
        assert_ok(descriptor_limit > 0 ? setrlimit(RLIMIT_NOFILE, &limit) : 0);
        dup2(ends[1], STDOUT_FILENO);
        assert_ok(execl(program.c_str(), "hawser-ibcmd", "--device", device_name(side), option, nullptr));
    });
    close(ends[1]);
    output_ = fdopen(ends[0], "r");
    const std::string first = next_line();
    assert_string_equal(first.c_str(), "ready\n");
}

Ibcmd::~Ibcmd() {
    if (process_->pid() > 0) {
        assert_true(eventually([&] { return counter("clients") == 0 && counter("unread_events") == 0; }));
        assert_true(eventually([&] { return counter("ids") == 0; }, std::chrono::seconds{40}));
        terminate();
    }
    fclose(output_);
}

void Ibcmd::stop() {
    process_->stop();
}

void Ibcmd::terminate() {
    process_->signal(SIGTERM);
    process_->join();
}

std::string Ibcmd::next_line() {
    char line[512];
    assert_non_null(fgets(line, sizeof line, output_));
    return line;
}

uint64_t Ibcmd::counter(const std::string& name) {
    process_->signal(SIGUSR1);
    const std::string line = " " + next_line();
    const std::string label = " " + name + "=";
    assert_contains(line, label);
    return std::stoull(line.substr(line.find(label) + label.size()));
}

ibv_context* open_verbs(Side side) {
    ibv_device** list = ibv_get_device_list(nullptr);
    assert_non_null(list);
    ibv_context* context = nullptr;
    for (ibv_device** each = list; *each != nullptr; ++each) {
        if (strcmp((*each)->name, device_name(side)) == 0) {
            context = ibv_open_device(*each);
        }
    }
    ibv_free_device_list(list);
    assert_non_null(context);
    return context;
}

ibv_gid gid_of(const char* ipv4) {
    ibv_gid gid{};
    gid.raw[10] = gid.raw[11] = 0xff;
    assert_int_equal(inet_pton(AF_INET, ipv4, &gid.raw[12]), 1);
    return gid;
}

Program::Program(Side own) : verbs(open_verbs(own)), device(ib_cm_open_device(verbs)), path{} {
    assert_ok(device != nullptr ? 0 : -1);
    path.sgid = gid_of(own == Side::a ? address_a() : address_b());
    path.dgid = gid_of(own == Side::a ? address_b() : address_a());
    path.hop_limit = 64;
    path.pkey = 0xffff;
    path.mtu = IBV_MTU_1024;
    path.packet_life_time = 14;
}

Program::~Program() {
    ib_cm_close_device(device);
    ibv_close_device(verbs);
}

ib_cm_id* Program::create(void* context) const {
    ib_cm_id* id = nullptr;
    assert_ok(ib_cm_create_id(device, &id, context));
    return id;
}

ib_cm_id* Program::listen(uint64_t service_id, uint64_t mask) const {
    ib_cm_id* id = create();
    assert_ok(ib_cm_listen(id, htobe64(service_id), htobe64(mask)));
    return id;
}

CmEvent Program::next() const {
    for (;;) {
        if (CmEvent event = any_event(device); event->event != IB_CM_TIMEWAIT_EXIT) {
            return event;
        }
    }
}

CmEvent Program::expect(ib_cm_event_type type) const {
    CmEvent event = type == IB_CM_TIMEWAIT_EXIT ? any_event(device) : next();
    assert_int_equal(event->event, type);
    return event;
}

bool Program::readable(int milliseconds) const {
    pollfd watched{device->fd, POLLIN, 0};
    return poll(&watched, 1, milliseconds) == 1;
}

ib_cm_req_param Program::request(uint64_t service_id) {
    return {.primary_path = &path,
            .service_id = htobe64(service_id),
            .qp_num = fresh_qpn(),
            .qp_type = IBV_QPT_RC,
            .remote_cm_response_timeout = 22,
            .local_cm_response_timeout = 22,
            .retry_count = 7,
            .rnr_retry_count = 7,
            .max_cm_retries = 1};
}

ib_cm_id* Program::send_request(uint64_t service_id) {
    ib_cm_id* id = create();
    ib_cm_req_param param = request(service_id);
    assert_ok(ib_cm_send_req(id, &param));
    return id;
}

uint32_t fresh_qpn() {
    static std::atomic<uint32_t> used;
    return ((static_cast<uint32_t>(getpid()) << 16) + ++used) & 0xffffff;
}

void accept_request(ib_cm_id* id) {
    ib_cm_rep_param param{.qp_num = fresh_qpn()};
    assert_ok(ib_cm_send_rep(id, &param));
}

void become_nobody() {
    assert_ok(setuid(65534));
}

std::vector<uint8_t> pattern(size_t size) {
    std::vector<uint8_t> bytes(size);
    for (size_t index = 0; index < size; ++index) {
        bytes[index] = static_cast<uint8_t>(1 + ((size + (7 * index)) % 255));
    }
    return bytes;
}

void assert_pattern(const void* bytes, size_t size) {
    assert_non_null(bytes);
    assert_memory_equal(bytes, pattern(size).data(), size);
}

Rig::Ends Rig::request() {
    ib_cm_id* active = client.send_request();
    return {active, server.expect(IB_CM_REQ_RECEIVED)->cm_id};
}

Rig::Ends Rig::connect() {
    const Ends ends = request();
    accept_request(ends.passive);
    client.expect(IB_CM_REP_RECEIVED);
    assert_ok(ib_cm_send_rtu(ends.active, nullptr, 0));
    server.expect(IB_CM_RTU_RECEIVED);
    return ends;
}

}  // namespace hawser::test
