// Services, and programs that use them, for the libibcm tests. Side A is rxe0 and side B is rxe1.
#pragma once

#include <infiniband/cm.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/guest.hpp"
#include "support/test.hpp"

namespace hawser::test {

enum class Side { a, b };
const char* device_name(Side side);

constexpr uint64_t test_service = 0x1000000000000042;

// A running hawser-ibcmd. Unless it was stopped, it must end up holding nothing and exit cleanly.
class Ibcmd {
public:
    explicit Ibcmd(Side side, const char* option = nullptr, int descriptor_limit = 0);
    ~Ibcmd();

    uint64_t counter(const std::string& name);
    void stop();  // until SIGCONT
    void terminate();
    Child& process() { return *process_; }

private:
    std::string next_line();

    std::optional<Child> process_;
    FILE* output_;
};

struct Acknowledge {
    void operator()(ib_cm_event* event) const { assert_ok(ib_cm_ack_event(event)); }
};
using CmEvent = std::unique_ptr<ib_cm_event, Acknowledge>;

ibv_context* open_verbs(Side side);
ibv_gid gid_of(const char* ipv4);

// An open libibcm device.
class Program {
public:
    explicit Program(Side own);
    ~Program();
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;

    ib_cm_id* create(void* context = nullptr) const;
    ib_cm_id* listen(uint64_t service_id = test_service, uint64_t mask = 0) const;

    // Both pass over TIMEWAIT_EXIT unless that is what is expected.
    [[nodiscard]] CmEvent next() const;
    CmEvent expect(ib_cm_event_type type) const;
    [[nodiscard]] bool readable(int milliseconds = 0) const;

    // With a QP number not used before, and time-outs so long that nothing is sent twice.
    ib_cm_req_param request(uint64_t service_id = test_service);
    ib_cm_id* send_request(uint64_t service_id = test_service);

    ibv_context* verbs;
    ib_cm_device* device;
    ibv_sa_path_rec path;  // to the other side
};

uint32_t fresh_qpn();
void accept_request(ib_cm_id* id);
void become_nobody();

// Bytes that differ from those of any other size.
std::vector<uint8_t> pattern(size_t size);
void assert_pattern(const void* bytes, size_t size);

// A service and a program on each side.
struct Rig {
    struct Ends {
        ib_cm_id* active;
        ib_cm_id* passive;
    };

    Ends request();
    Ends connect();

    Ibcmd service_a{Side::a};
    Ibcmd service_b{Side::b};
    Program server{Side::a};
    Program client{Side::b};
    ib_cm_id* listener = server.listen();
};

}  // namespace hawser::test
