// Each function that librdmacm exports either can't fail, or logs its failure under its own name.
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <set>

#include "support/guest.hpp"
#include "support/test.hpp"

using namespace hawser;

namespace {

template <class Value>
bool is_failure(Value returned) {
    if constexpr (std::is_pointer_v<Value>) {
        return returned == nullptr;
    } else {
        return returned == static_cast<Value>(-1);
    }
}

// Calls it with zero for each argument, but -1 for an rsocket.
template <class Value, class First, class... Rest>
bool fails_on_nothing(Value (*function)(First, Rest...)) {
    First first{};
    if constexpr (std::is_same_v<First, int>) {
        first = -1;
    }
    return is_failure(function(first, Rest{}...));
}

bool without_descriptors(const std::function<bool()>& body) {
    rlimit usual{};
    assert_ok(getrlimit(RLIMIT_NOFILE, &usual));
    const rlimit none{0, usual.rlim_max};
    assert_ok(setrlimit(RLIMIT_NOFILE, &none));
    const bool failed = body();
    assert_ok(setrlimit(RLIMIT_NOFILE, &usual));
    return failed;
}

#define ON_NOTHING(function) {#function, [] { return fails_on_nothing(function); }}

std::map<std::string, std::function<bool()>> failing_calls() {
    return {
        ON_NOTHING(rdma_accept),
        ON_NOTHING(rdma_ack_cm_event),
        ON_NOTHING(rdma_bind_addr),
        ON_NOTHING(rdma_connect),
        ON_NOTHING(rdma_create_ep),
        ON_NOTHING(rdma_create_id),
        ON_NOTHING(rdma_create_qp),
        ON_NOTHING(rdma_create_qp_ex),
        ON_NOTHING(rdma_create_srq),
        ON_NOTHING(rdma_create_srq_ex),
        ON_NOTHING(rdma_destroy_id),
        ON_NOTHING(rdma_disconnect),
        ON_NOTHING(rdma_establish),
        ON_NOTHING(rdma_get_cm_event),
        ON_NOTHING(rdma_get_remote_ece),
        ON_NOTHING(rdma_get_request),
        ON_NOTHING(rdma_getaddrinfo),
        ON_NOTHING(rdma_init_qp_attr),
        ON_NOTHING(rdma_join_multicast),
        ON_NOTHING(rdma_join_multicast_ex),
        ON_NOTHING(rdma_leave_multicast),
        ON_NOTHING(rdma_listen),
        ON_NOTHING(rdma_migrate_id),
        ON_NOTHING(rdma_notify),
        ON_NOTHING(rdma_query_addrinfo),
        ON_NOTHING(rdma_reject),
        ON_NOTHING(rdma_reject_ece),
        ON_NOTHING(rdma_resolve_addr),
        ON_NOTHING(rdma_resolve_addrinfo),
        ON_NOTHING(rdma_resolve_route),
        ON_NOTHING(rdma_set_local_ece),
        ON_NOTHING(rdma_set_option),
        ON_NOTHING(rdma_write_cm_event),
        ON_NOTHING(raccept),
        ON_NOTHING(rbind),
        ON_NOTHING(rclose),
        ON_NOTHING(rconnect),
        ON_NOTHING(repoll_create),
        ON_NOTHING(repoll_ctl),
        ON_NOTHING(repoll_wait),
        ON_NOTHING(rgetpeername),
        ON_NOTHING(rgetsockname),
        ON_NOTHING(rgetsockopt),
        ON_NOTHING(riomap),
        ON_NOTHING(riounmap),
        ON_NOTHING(riowrite),
        ON_NOTHING(rlisten),
        ON_NOTHING(rread),
        ON_NOTHING(rreadv),
        ON_NOTHING(rrecv),
        ON_NOTHING(rrecvfrom),
        ON_NOTHING(rrecvmsg),
        ON_NOTHING(rselect),
        ON_NOTHING(rsend),
        ON_NOTHING(rsendmsg),
        ON_NOTHING(rsendto),
        ON_NOTHING(rsetsockopt),
        ON_NOTHING(rshutdown),
        ON_NOTHING(rsocket),
        ON_NOTHING(rwrite),
        ON_NOTHING(rwritev),
        {"rfcntl", [] { return is_failure(rfcntl(-1, 0)); }},
        {"rpoll", [] { return is_failure(rpoll(nullptr, 1, 0)); }},
        {"rdma_create_event_channel",
         [] { return without_descriptors([] { return is_failure(rdma_create_event_channel()); }); }},
        {"rdma_get_devices",
         [] { return without_descriptors([] { return is_failure(rdma_get_devices(nullptr)); }); }},
    };
}

}  // namespace

TEST(every_failed_call_gets_its_line) {
    setenv("HAWSER_LOG", "error", 1);
    std::string silent;
    for (const auto& call : failing_calls()) {
        const std::string log = test::stderr_of([&] { assert_true(call.second()); });
        if (log.find(" error: " + call.first + " (") == std::string::npos) {
            silent += call.first + " ";
        }
    }
    assert_string_equal(silent.c_str(), "");
}

TEST(no_exported_function_is_left_out) {
    std::set<std::string> known{
        "rdma_destroy_ep",  "rdma_destroy_event_channel", "rdma_destroy_qp",   "rdma_destroy_srq",
        "rdma_event_str",   "rdma_free_devices",          "rdma_freeaddrinfo", "rdma_get_dst_port",
        "rdma_get_src_port"};
    for (const auto& call : failing_calls()) {
        known.insert(call.first);
    }
    std::ifstream exports{"abi/librdmacm.map"};
    for (std::string word; exports >> word;) {
        if (word.starts_with('r') && word.ends_with(';') &&
            known.erase(word.substr(0, word.size() - 1)) == 0) {
            fail_test("%s is not tried", word.c_str());
        }
    }
    assert_int_equal(known.size(), 0);
}
