// Devices that come and go, or only seem to. Needs root, and removes rxe1.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "cards/needs.hpp"
#include "kernel/rdmacm/fixtures.hpp"

using namespace hawser::test;

namespace {

IdOwner bind_to_second_device(rdma_event_channel* channel) {
    IdOwner id = make_id(channel);
    assert_ok(rdma_bind_addr(id, SocketAddress{address_b(), 0}));
    assert_string_equal(id->verbs->device->name, "rxe1");
    return id;
}

void plug_in() {
    shell("rdma link add rxe1 type rxe netdev veth1");
    assert_true(
        eventually([] { return rdma_bind_addr(make_id(nullptr), SocketAddress{address_b(), 0}) == 0; }));
}

int count_devices() {
    int count = 0;
    rdma_free_devices(rdma_get_devices(&count));
    return count;
}

// The command blocks for as long as anyone has the device open.
struct Unplugging {
    void finish() {
        assert_true(eventually([&] { return done.load(); }));
        thread.join();
    }

    std::atomic<bool> done{false};
    std::thread thread{[this] {
        shell("rdma link delete rxe1");
        done = true;
    }};
};

// An empty root folder, for as long as it lives.
struct Chroot {
    Chroot() {
        assert_ok(root);
        assert_non_null(mkdtemp(folder.data()));
        assert_ok(chroot(folder.c_str()));
    }
    ~Chroot() {
        assert_ok(fchdir(root));
        assert_ok(chroot("."));
        close(root);
    }

    int root = open("/", O_PATH | O_CLOEXEC);
    std::string folder = "/tmp/rootXXXXXX";
};

// A mount namespace in which one folder is empty, for as long as it lives.
struct Masked {
    explicit Masked(const char* path) : folder(path) {
        assert_ok(unshare(CLONE_NEWNS));
        assert_ok(mount("none", folder, "tmpfs", 0, nullptr));
    }
    ~Masked() { assert_ok(umount(folder)); }

    const char* folder;
};

// The first device is never opened, and the second is.
template <class Hiding, class... Argument>
void outlasts(Argument... argument) {
    const ChannelOwner channel = make_channel();
    ibv_context* const opened = bind_to_second_device(channel)->verbs;
    {
        const Hiding hiding{argument...};
        for (int round = 0; round < 2; ++round) {
            add_qp(bind_to_second_device(channel));
            assert_true(count_devices() >= 1);
        }
    }
    assert_int_equal(count_devices(), 2);
    assert_ptr_equal(bind_to_second_device(channel)->verbs, opened);
    assert_int_equal(kernel_resources("ctx"), 2);
    Ends{}.establish_across();
}

}  // namespace

TEST(an_open_device_outlasts_a_chroot) {
    outlasts<Chroot>();
}

TEST(an_open_device_outlasts_a_mount_namespace_without_its_sysfs_files) {
    outlasts<Masked>("/sys/class/infiniband_verbs");
}

TEST(an_open_device_outlasts_a_mount_namespace_without_its_node) {
    outlasts<Masked>("/dev/infiniband");
}

TEST(a_removal_is_noticed_from_within_a_chroot) {
    Held<ibv_context*> list{rdma_get_devices(nullptr)};
    const std::string node = list.get()[1]->device->dev_path;
    Unplugging unplugging;
    assert_true(eventually([&] { return access(node.c_str(), F_OK) != 0; }));
    {
        const Chroot chroot;
        list.reset();
        unplugging.finish();
        assert_int_equal(count_devices(), 1);
    }
    plug_in();
}

TEST(an_unplugged_device_goes_with_its_last_id_and_can_come_back) {
    const ChannelOwner channel = make_channel();
    const int descriptors = open_descriptors();
    IdOwner first = bind_to_second_device(channel);
    IdOwner second = bind_to_second_device(channel);
    add_qp(second);
    Unplugging unplugging;
    expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    first.reset();
    second.reset();
    unplugging.finish();
    assert_int_equal(open_descriptors(), descriptors + descriptors_of_removed_device());
    assert_int_equal(count_devices(), 1);
    assert_int_equal(open_descriptors(), descriptors + 2);  // those of rxe0, which the listing opened
    plug_in();
    assert_int_equal(count_devices(), 2);
    add_qp(bind_to_second_device(channel));
}

TEST(an_unplugged_device_goes_with_the_last_list) {
    Held<ibv_context*> list{rdma_get_devices(nullptr)};
    const std::string node = list.get()[1]->device->dev_path;
    Unplugging unplugging;
    assert_true(eventually([&] { return access(node.c_str(), F_OK) != 0; }));
    list.reset();
    unplugging.finish();
    plug_in();
}

TEST(the_context_outlives_the_id_while_the_program_has_objects_on_it) {
    ChannelOwner channel = make_channel();
    IdOwner id = bind_to_second_device(channel);
    ibv_pd* own = ibv_alloc_pd(id->verbs);
    Unplugging unplugging;
    expect(channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    id.reset();
    assert_int_equal(ibv_dealloc_pd(own), 0);  // on a detached card, thanks to the destroy of the id's domain
    channel.reset();
    unplugging.finish();
    plug_in();
}

TEST(a_synchronous_connect_fails_when_its_device_goes) {
    const uint16_t port = fresh_port();
    const ChannelOwner passive = make_channel();
    const IdOwner listener = listen_on(passive, port);
    IdOwner client = route_across(nullptr, port);
    std::thread connecting{[&] { assert_errno(rdma_connect(client, nullptr), ENODEV); }};
    assert_true(event_waits(passive, 20000));
    Unplugging unplugging;
    connecting.join();
    client.reset();
    unplugging.finish();
    plug_in();
}

TEST(a_migrated_listener_frees_the_unread_request_of_a_device_that_went) {
    const ChannelOwner active = make_channel();
    const ChannelOwner passive = make_channel();
    const IdOwner client = make_id(active);
    assert_ok(rdma_bind_addr(client, SocketAddress{address_a(), 0}));
    const int descriptors = open_descriptors();
    IdOwner listener = bind_to_second_device(passive);
    assert_ok(rdma_listen(listener, 1));
    assert_ok(rdma_resolve_addr(client, nullptr, rdma_get_local_addr(listener), 5000));
    expect(active, RDMA_CM_EVENT_ADDR_RESOLVED);
    assert_ok(rdma_resolve_route(client, 5000));
    expect(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
    rdma_conn_param no_qp{.qp_num = 5000};
    assert_ok(rdma_connect(client, &no_qp));
    assert_true(event_waits(passive, 20000));
    assert_ok(rdma_migrate_id(listener, nullptr));

    const std::string node = listener->verbs->device->dev_path;
    Unplugging unplugging;
    assert_true(eventually([&] { return access(node.c_str(), F_OK) != 0; }));
    rdma_cm_id* request = nullptr;
    assert_errno(rdma_get_request(listener, &request), ENODEV);
    listener.reset();
    unplugging.finish();
    const int left = open_descriptors();
    plug_in();
    assert_int_equal(left, descriptors + descriptors_of_removed_device());
}
