// The library on a scripted ucm device: every command and event, at the offsets of ABI 4 and 5.
#include <fcntl.h>

#include <array>
#include <cstddef>
#include <memory>

#include "common/base/c_enum.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"
#include "unit/ibcm/scripted_device.hpp"

using namespace hawser::test;
using hawser::base::number_of;
using hawser::base::set_number;

// The entry points as a C program may call them.
extern "C" {
int notify_by_number(ib_cm_id*, uint32_t) asm("ib_cm_notify");
int reject_by_number(ib_cm_id*, uint32_t, void*, uint8_t, void*, uint8_t) asm("ib_cm_send_rej");
int answer_path_by_number(ib_cm_id*, uint32_t, void*, uint8_t, void*, uint8_t) asm("ib_cm_send_apr");
}

namespace {

char data[] = "data";
char info[] = "info!";

void assert_text(RawBytes bytes, const char* text) {
    assert_memory_equal(bytes.start, text, strlen(text));
}

// A device with one id, whose handle is 7.
struct Opened {
    Opened() {
        assert_non_null(device);
        scripted_ucm.expect(0, 16, 4, [&](RawBytes body) {
            uid = body.get<uint64_t>(0);
            body.follow(8).put<uint32_t>(0, 7);
        });
        assert_ok(ib_cm_create_id(device, &id, this));
        path.dgid.raw[15] = 9;
        path.slid = 0x1234;
        path.mtu = IBV_MTU_4096;
        path.packet_life_time = 18;
    }
    ~Opened() {
        assert_false(static_cast<bool>(scripted_ucm.next_write));
        ib_cm_close_device(device);
    }

    // `fill` gets the event's union.
    void queue(uint32_t type, uint32_t present, const std::function<void(RawBytes)>& fill,
               uint32_t handle = 7) {
        scripted_ucm.set_readable(true);
        scripted_ucm.expect(16, 32, 192, [=, this](RawBytes body) {
            assert_true(body.u8(24) == 255 && body.u8(25) == 255);
            const RawBytes reply = body.follow(0);
            const bool request = type == IB_CM_REQ_RECEIVED || type == IB_CM_SIDR_REQ_RECEIVED;
            reply.put<uint64_t>(0, handle == 7 || request ? uid : 0);
            reply.put(8, handle);
            reply.put(12, type);
            reply.put(16, present);
            memcpy(body.follow(8).start, data, sizeof data);
            memcpy(body.follow(16).start, info, sizeof info);
            fill({reply.start + 24});
            scripted_ucm.set_readable(false);
        });
    }

    // A copy, whose pointers last until the next call.
    ib_cm_event receive(uint32_t type, uint32_t present, const std::function<void(RawBytes)>& fill,
                        uint32_t handle = 7) {
        queue(type, present, fill, handle);
        ib_cm_event* event = nullptr;
        assert_ok(ib_cm_get_event(device, &event));
        assert_int_equal(number_of(event->event), type);
        held.reset(event);
        return *event;
    }

    ib_cm_device* device = ib_cm_open_device(scripted_ucm.verbs());
    ib_cm_id* id = nullptr;
    uint64_t uid = 0;
    ibv_sa_path_rec path{};
    std::unique_ptr<ib_cm_event, int (*)(ib_cm_event*)> held{nullptr, ib_cm_ack_event};
};

void assert_path(RawBytes path) {
    assert_true(path.u8(15) == 9 && path.get<uint16_t>(34) == 0x1234 && path.u32(48) == IBV_MTU_4096);
    assert_int_equal(path.u8(62), 18);
}

void assert_counting(RawBytes body, size_t offset, uint8_t first, uint8_t last) {
    for (uint8_t value = first; value <= last; ++value) {
        assert_int_equal(body.u8(offset++), value);
    }
}

void expect_destroy(uint32_t handle, uint32_t reported) {
    scripted_ucm.expect(1, 16, 4, [=](RawBytes body) {
        assert_int_equal(body.u32(8), handle);
        body.follow(0).put(0, reported);
    });
}

}  // namespace

TEST(public_structs_have_the_released_layout) {
    if (sizeof(void*) != 8) {
        skip_test("the sizes are those of 64-bit machines");
    }
    assert_true(sizeof(ib_cm_device) == 16 && sizeof(ib_cm_id) == 24 && sizeof(ib_cm_attr_param) == 24);
    assert_true(sizeof(ib_cm_req_event_param) == 64 &&
                offsetof(ib_cm_req_event_param, initiator_depth) == 57);
    assert_true(sizeof(ib_cm_event) == 88 && offsetof(ib_cm_event, param) == 16);
    assert_true(sizeof(ib_cm_req_param) == 64 && offsetof(ib_cm_req_param, srq) == 58);
    assert_true(sizeof(ib_cm_rep_param) == 24 && sizeof(ib_cm_sidr_req_param) == 40);
    assert_int_equal(sizeof(ib_cm_sidr_rep_param), 48);
}

TEST(opening_checks_the_node_and_the_abi) {
    const int descriptors = open_descriptors();
    const auto open_error = [](const char* name, const char* abi_version) {
        scripted_ucm.abi_version = abi_version;
        ib_cm_device* device = ib_cm_open_device(scripted_ucm.verbs(name));
        const int error = device == nullptr ? errno : 0;
        assert_true(device == nullptr ||
                    (device->fd == scripted_ucm.fd && device->device_context == &scripted_ucm.context));
        ib_cm_close_device(device);
        return error;
    };
    assert_int_equal(open_error("mthca0", "4\n"), 0);
    assert_int_equal(open_error("mthca0", ""), 0);
    assert_int_equal(open_error("mthca0", "3\n"), EPROTONOSUPPORT);
    assert_int_equal(open_error("mthca0", "6\n"), EPROTONOSUPPORT);
    assert_int_equal(open_error("mthca01", "5\n"), EACCES);
    assert_int_equal(open_error("mthca9", "5\n"), ENODEV);
    assert_int_equal(open_descriptors(), descriptors);
}

TEST(commands_about_an_id) {
    Opened opened;
    assert_true(opened.id->handle == 7 && opened.id->context == &opened &&
                opened.id->device == opened.device);
    scripted_ucm.expect(2, 16, 24, [](RawBytes body) {
        assert_int_equal(body.u32(8), 7);
        body.follow(0).put<uint64_t>(8, 2);
        body.follow(0).put<uint32_t>(20, 4);
    });
    ib_cm_attr_param attr{};
    assert_ok(ib_cm_attr_id(opened.id, &attr));
    assert_true(attr.service_mask == 2 && attr.remote_id == 4);

    scripted_ucm.expect(3, 24, 0, [](RawBytes body) {
        assert_true(body.get<uint64_t>(0) == 11 && body.get<uint64_t>(8) == 12 && body.u32(16) == 7);
    });
    assert_ok(ib_cm_listen(opened.id, 11, 12));
    scripted_ucm.expect(
        4, 8, 0, [](RawBytes body) { assert_true(body.u32(0) == 7 && body.u32(4) == IBV_EVENT_PATH_MIG); });
    assert_ok(ib_cm_notify(opened.id, IBV_EVENT_PATH_MIG));

    scripted_ucm.expect(17, 16, 144, [](RawBytes body) {
        assert_true(body.u32(8) == 7 && body.u32(12) == IBV_QPS_RTR);
        body.follow(0).put<uint32_t>(0, IBV_QP_DEST_QPN);
        body.follow(0).put<uint32_t>(32, 99);
    });
    ibv_qp_attr qp{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    assert_ok(ib_cm_init_qp_attr(opened.id, &qp, &mask));
    assert_true(mask == IBV_QP_DEST_QPN && qp.dest_qp_num == 99 && qp.qp_state == IBV_QPS_RTR);
    assert_errno(ib_cm_query_state(opened.id, nullptr, nullptr), EOPNOTSUPP);
    expect_destroy(7, 0);
    assert_ok(ib_cm_destroy_id(opened.id));
}

TEST(abi_4_can_only_establish) {
    scripted_ucm.abi_version = "4\n";
    Opened opened;
    assert_errno(ib_cm_notify(opened.id, IBV_EVENT_PATH_MIG), EINVAL);
    scripted_ucm.expect(4, 4, 0, [](RawBytes body) { assert_int_equal(body.u32(0), 7); });
    assert_ok(ib_cm_notify(opened.id, IBV_EVENT_COMM_EST));
}

TEST(commands_that_connect) {
    Opened opened;
    scripted_ucm.expect(5, 64, 0, [](RawBytes body) {
        assert_true(body.u32(0) == 7 && body.u32(4) == 21 && body.u32(8) == IBV_QPT_UC && body.u32(12) == 22);
        assert_int_equal(body.get<uint64_t>(16), 20);
        assert_text(body.follow(24), data);
        assert_path(body.follow(32));
        assert_null(body.follow(40).start);
        assert_counting(body, 48, 4, 14);
    });
    ib_cm_req_param req{&opened.path, nullptr, 20, 21, IBV_QPT_UC, 22, data, 4, 5, 6, 7, 8, 9,
                        10,           11,      12, 13, 14};
    assert_ok(ib_cm_send_req(opened.id, &req));

    scripted_ucm.expect(6, 40, 0, [&](RawBytes body) {
        assert_true(body.get<uint64_t>(0) == opened.uid && body.u32(16) == 7 && body.u32(20) == 21 &&
                    body.u32(24) == 22);
        assert_text(body.follow(8), data);
        assert_counting(body, 28, 4, 11);
    });
    ib_cm_rep_param rep{21, 22, data, 4, 5, 6, 7, 8, 9, 10, 11};
    assert_ok(ib_cm_send_rep(opened.id, &rep));

    uint32_t number = 7;
    for (const auto send : {ib_cm_send_rtu, ib_cm_send_dreq, ib_cm_send_drep}) {
        scripted_ucm.expect(number++, 16, 0, [](RawBytes body) {
            assert_text(body.follow(0), data);
            assert_true(body.u32(8) == 7 && body.u8(12) == 4);
        });
        assert_ok(send(opened.id, data, 4));
    }
    scripted_ucm.expect(7, 16, 0,
                        [](RawBytes body) { assert_true(body.get<uint64_t>(0) == 0 && body.u8(12) == 0); });
    assert_ok(ib_cm_send_rtu(opened.id, nullptr, 4));
}

TEST(the_other_messages) {
    Opened opened;
    const auto check_verdict = [](RawBytes body) {
        assert_true(body.u32(0) == 7 && body.u32(4) == 3 && body.u8(24) == 5 && body.u8(25) == 4);
        assert_text(body.follow(8), info);
        assert_text(body.follow(16), data);
    };
    scripted_ucm.expect(10, 32, 0, check_verdict);
    assert_ok(ib_cm_send_rej(opened.id, IB_CM_REJ_NO_RESOURCES, info, 5, data, 4));
    scripted_ucm.expect(13, 32, 0, check_verdict);
    assert_ok(ib_cm_send_apr(opened.id, IB_CM_APR_REJECT, info, 5, data, 4));

    scripted_ucm.expect(11, 16, 0, [](RawBytes body) {
        assert_text(body.follow(0), data);
        assert_true(body.u32(8) == 7 && body.u8(12) == 4 && body.u8(13) == 24);
    });
    assert_ok(ib_cm_send_mra(opened.id, 24, data, 4));
    scripted_ucm.expect(12, 24, 0, [](RawBytes body) {
        assert_path(body.follow(0));
        assert_text(body.follow(8), data);
        assert_true(body.u32(16) == 7 && body.u8(20) == 4);
    });
    assert_ok(ib_cm_send_lap(opened.id, &opened.path, data, 4));

    scripted_ucm.expect(14, 40, 0, [](RawBytes body) {
        assert_true(body.u32(0) == 7 && body.u32(4) == 500 && body.get<uint64_t>(8) == 20);
        assert_text(body.follow(16), data);
        assert_path(body.follow(24));
        assert_counting(body, 34, 4, 5);
    });
    ib_cm_sidr_req_param req{&opened.path, 20, 500, data, 4, 5};
    assert_ok(ib_cm_send_sidr_req(opened.id, &req));
    scripted_ucm.expect(15, 40, 0, [](RawBytes body) {
        assert_true(body.u32(0) == 7 && body.u32(4) == 21 && body.u32(8) == 22 && body.u32(12) == 3);
        assert_text(body.follow(16), info);
        assert_text(body.follow(24), data);
        assert_true(body.u8(32) == 5 && body.u8(33) == 4);
    });
    ib_cm_sidr_rep_param rep{21, 22, IB_SIDR_NO_QP, info, 5, data, 4};
    assert_ok(ib_cm_send_sidr_rep(opened.id, &rep));
}

TEST(a_request_brings_an_id_whose_events_have_no_uid) {
    Opened opened;
    const auto fill_request = [](RawBytes to) {
        to.put<uint8_t>(15, 1);
        to.put<uint8_t>(64 + 15, 2);
        to.put<uint64_t>(128, 30);
        to.put(136, std::array<uint32_t, 4>{31, 32, IBV_QPT_UC, 33});
        to.put(152, std::array<uint8_t, 9>{8, 9, 20, 1, 21, 6, 5, 0, 2});
    };
    const ib_cm_event request = opened.receive(IB_CM_REQ_RECEIVED, 1 | 4 | 8, fill_request, 8);
    const ib_cm_req_event_param& got = request.param.req_rcvd;
    assert_true(got.listen_id == opened.id && request.cm_id->handle == 8 &&
                request.cm_id->context == &opened);
    assert_true(got.primary_path->dgid.raw[15] == 1 && got.alternate_path->dgid.raw[15] == 2 &&
                got.port == 2);
    assert_true(got.remote_ca_guid == 30 && got.remote_qkey == 31 && got.remote_qpn == 32 &&
                got.starting_psn == 33);
    assert_true(got.qp_type == IBV_QPT_UC && got.responder_resources == 8 && got.initiator_depth == 9);
    assert_true(got.local_cm_response_timeout == 20 && got.flow_control == 1 &&
                got.remote_cm_response_timeout == 21);
    assert_true(got.retry_count == 6 && got.rnr_retry_count == 5 && got.srq == 0);
    assert_string_equal(static_cast<char*>(request.private_data), data);
    assert_errno(ib_cm_event_state(opened.held.get(), nullptr, nullptr), EOPNOTSUPP);

    const ib_cm_event rej = opened.receive(IB_CM_REJ_RECEIVED, 1 | 2, [](RawBytes to) { to.put(0, 4U); }, 8);
    assert_true(rej.cm_id == request.cm_id && rej.param.rej_rcvd.reason == 4 &&
                rej.param.rej_rcvd.ari_length == 72);
    assert_string_equal(static_cast<char*>(rej.param.rej_rcvd.ari), info);
    assert_errno(ib_cm_listen(request.cm_id, 1, 0), EINVAL);
    opened.held.reset();
    expect_destroy(8, 1);
    assert_ok(ib_cm_destroy_id(request.cm_id));
    expect_destroy(7, 1);
    assert_ok(ib_cm_destroy_id(opened.id));
}

TEST(the_other_events) {
    Opened opened;
    const auto fill_rep = [](RawBytes to) {
        to.put<uint64_t>(0, 30);
        to.put(8, std::array<uint32_t, 3>{31, 32, 33});
        to.put(20, std::array<uint8_t, 7>{8, 9, 15, 2, 0, 5, 1});
    };
    const auto rep = opened.receive(IB_CM_REP_RECEIVED, 1, fill_rep).param.rep_rcvd;
    assert_true(rep.remote_ca_guid == 30 && rep.remote_qkey == 31 && rep.remote_qpn == 32 &&
                rep.starting_psn == 33);
    assert_true(rep.responder_resources == 8 && rep.initiator_depth == 9 && rep.target_ack_delay == 15);
    assert_true(rep.failover_accepted == 2 && rep.flow_control == 0 && rep.rnr_retry_count == 5 &&
                rep.srq == 1);

    const auto words = [](RawBytes to) { to.put(0, std::array<uint32_t, 3>{4, 5, 6}); };
    const auto sidr = opened.receive(IB_CM_SIDR_REP_RECEIVED, 1, words).param.sidr_rep_rcvd;
    assert_true(sidr.status == 4 && sidr.qkey == 5 && sidr.qpn == 6 && sidr.info == nullptr &&
                sidr.info_len == 0);
    const auto apr = opened.receive(IB_CM_APR_RECEIVED, 1 | 2, words).param.apr_rcvd;
    assert_true(apr.ap_status == 4 && apr.apr_info != nullptr);
    const ib_cm_event error = opened.receive(IB_CM_DREQ_ERROR, 0, words);
    assert_true(error.param.send_status == 4 && error.private_data == nullptr);

    const auto byte = [](RawBytes to) { to.put<uint8_t>(0, 24); };
    assert_int_equal(opened.receive(IB_CM_MRA_RECEIVED, 1, byte).param.mra_rcvd.service_timeout, 24);
    assert_int_equal(
        opened.receive(IB_CM_LAP_RECEIVED, 1 | 8, byte).param.lap_rcvd.alternate_path->dgid.raw[0], 24);
    const auto fill_lookup = [](RawBytes to) {
        to.put<uint16_t>(0, 0x8005);
        to.put<uint8_t>(2, 2);
    };
    const auto lookup = opened.receive(IB_CM_SIDR_REQ_RECEIVED, 1, fill_lookup, 9).param.sidr_req_rcvd;
    assert_true(lookup.listen_id == opened.id && lookup.pkey == 0x8005 && lookup.port == 2);
}

TEST(numbers_that_an_enum_cannot_hold_pass_both_ways) {
    constexpr uint32_t wild = 0x7777;
    Opened opened;
    const auto wild_at = [](size_t offset) {
        return [offset](RawBytes body) { assert_int_equal(body.u32(offset), wild); };
    };
    scripted_ucm.expect(4, 8, 0, wild_at(4));
    assert_ok(notify_by_number(opened.id, wild));
    scripted_ucm.expect(10, 32, 0, wild_at(4));
    assert_ok(reject_by_number(opened.id, wild, nullptr, 0, nullptr, 0));
    scripted_ucm.expect(13, 32, 0, wild_at(4));
    assert_ok(answer_path_by_number(opened.id, wild, nullptr, 0, nullptr, 0));

    ib_cm_req_param req{&opened.path};
    set_number(req.qp_type, wild);
    scripted_ucm.expect(5, 64, 0, wild_at(8));
    assert_ok(ib_cm_send_req(opened.id, &req));
    ib_cm_sidr_rep_param rep{};
    set_number(rep.status, wild);
    scripted_ucm.expect(15, 40, 0, wild_at(12));
    assert_ok(ib_cm_send_sidr_rep(opened.id, &rep));
    ibv_qp_attr qp{};
    int mask = 0;
    set_number(qp.qp_state, wild);
    scripted_ucm.expect(17, 16, 144, wild_at(12));
    assert_ok(ib_cm_init_qp_attr(opened.id, &qp, &mask));

    const auto fill = [](RawBytes to) { to.put(0, uint32_t{wild}); };
    assert_int_equal(number_of(opened.receive(IB_CM_REJ_RECEIVED, 0, fill).param.rej_rcvd.reason), wild);
    assert_int_equal(number_of(opened.receive(IB_CM_APR_RECEIVED, 0, fill).param.apr_rcvd.ap_status), wild);
    assert_int_equal(number_of(opened.receive(IB_CM_SIDR_REP_RECEIVED, 0, fill).param.sidr_rep_rcvd.status),
                     wild);
    assert_int_equal(number_of(opened.receive(wild, 0, fill).param.send_status), wild);
}

TEST(errors_reach_the_caller) {
    Opened opened;
    ib_cm_event* event = nullptr;
    ib_cm_id* id = nullptr;
    ib_cm_req_param no_path{};
    ib_cm_sidr_req_param no_sidr_path{};
    ibv_qp_attr qp{};
    assert_errno(ib_cm_send_req(opened.id, nullptr), EINVAL);
    assert_errno(ib_cm_send_req(opened.id, &no_path), EINVAL);
    assert_errno(ib_cm_send_sidr_req(opened.id, &no_sidr_path), EINVAL);
    assert_errno(ib_cm_send_lap(opened.id, nullptr, nullptr, 0), EINVAL);
    assert_errno(ib_cm_send_rtu(nullptr, nullptr, 0), EINVAL);
    assert_errno(ib_cm_init_qp_attr(opened.id, &qp, nullptr), EINVAL);
    assert_errno(ib_cm_get_event(opened.device, nullptr), EINVAL);
    assert_errno(ib_cm_ack_event(nullptr), EINVAL);
    assert_null(ib_cm_open_device(nullptr));

    for (const int error : {ENOMEM, ENODATA}) {
        scripted_ucm.next_error = error;
        assert_errno(ib_cm_create_id(opened.device, &id, nullptr), error);
        scripted_ucm.next_error = error;
        assert_errno(ib_cm_destroy_id(opened.id), error);
    }
    assert_errno(ib_cm_get_event_timed(opened.device, 0, &event), ETIMEDOUT);
    assert_ok(fcntl(opened.device->fd, F_SETFL, O_NONBLOCK));
    assert_errno(ib_cm_get_event(opened.device, &event), EAGAIN);
    opened.receive(IB_CM_TIMEWAIT_EXIT, 0, [](RawBytes) {});
}

// Each call is repeated with its first, second, third... allocation failing, until it succeeds.
TEST(running_out_of_memory_loses_nothing) {
    const auto until_it_succeeds = [](const std::function<int()>& call) {
        int failures = 0;
        while (allocations_until_failure = failures + 1, call() != 0) {
            assert_int_equal(errno, ENOMEM);
            ++failures;
        }
        allocations_until_failure = 0;
        assert_true(failures > 0);
    };
    const int descriptors = open_descriptors();
    ib_cm_device* device = nullptr;
    until_it_succeeds([&] { return (device = ib_cm_open_device(scripted_ucm.verbs())) != nullptr ? 0 : -1; });
    ib_cm_close_device(device);
    assert_int_equal(open_descriptors(), descriptors);

    Opened opened;
    ib_cm_id* id = nullptr;
    scripted_ucm.expect(0, 16, 4, [](RawBytes body) { body.follow(8).put<uint32_t>(0, 8); });
    until_it_succeeds([&] { return ib_cm_create_id(opened.device, &id, nullptr); });
    ib_cm_event* event = nullptr;
    opened.queue(IB_CM_REQ_RECEIVED, 0, [](RawBytes) {}, 9);
    until_it_succeeds([&] { return ib_cm_get_event(opened.device, &event); });
    assert_int_equal(event->cm_id->handle, 9);
    assert_ok(ib_cm_ack_event(event));
}
