// Paths on InfiniBand, which no test kernel has.
#include "librdmacm/rsocket/paths.hpp"

#include <arpa/inet.h>

#include "support/test.hpp"

using namespace hawser::rsocket;

TEST(a_datagram_has_a_global_header_where_the_kernel_would_give_it_one) {
    ibv_sa_path_rec path{.dlid = htons(0x123), .slid = htons(0x47), .flow_label = htonl(0x54321), .sl = 3};
    path.dgid.raw[15] = 9;
    ibv_port_attr port{.lmc = 2, .link_layer = IBV_LINK_LAYER_INFINIBAND};
    const ibv_ah_attr local = address_along(path, port);
    assert_int_equal(local.is_global, 0);
    assert_int_equal(local.dlid, 0x123);
    assert_int_equal(local.sl, 3);
    assert_int_equal(local.src_path_bits, 3);

    port.flags = IBV_QPF_GRH_REQUIRED;
    const ibv_ah_attr global = address_along(path, port);
    assert_int_equal(global.is_global, 1);
    assert_int_equal(global.grh.dgid.raw[15], 9);
    assert_int_equal(global.grh.flow_label, 0x54321);

    assert_int_equal(address_along(path, {.link_layer = IBV_LINK_LAYER_ETHERNET}).is_global, 1);
    port.flags = 0;
    path.hop_limit = 1;
    assert_int_equal(address_along(path, port).is_global, 1);
}

TEST(a_path_that_the_subnet_manager_does_not_give_is_an_unreachable_host) {
    for (const int status : {-EINVAL, -EINTR, -EIO}) {
        assert_int_equal(connect_error_of(RDMA_CM_EVENT_ROUTE_ERROR, status), EHOSTUNREACH);
    }
    assert_int_equal(connect_error_of(RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT), ETIMEDOUT);
}
