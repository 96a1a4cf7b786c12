// The library against a service that greets it wrongly.
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "common/base/fd.hpp"
#include "common/kernel/ibcmd_frames.hpp"
#include "common/kernel/ibcmd_socket.hpp"
#include "support/guest.hpp"
#include "support/test.hpp"
#include "unit/ibcm/scripted_device.hpp"

namespace {

int error_after_greeting(const hawser::kernel::ucm::ServiceGreeting& greeting, size_t size) {
    const sockaddr_un address = *hawser::kernel::ibcmd_socket_address("mock0");
    const hawser::base::Fd listener{socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    assert_ok(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address));
    assert_ok(listen(listener.get(), 1));
    std::thread service{[&] {
        const hawser::base::Fd client{accept(listener.get(), nullptr, nullptr)};
        assert_ok(size > 0 ? send(client.get(), &greeting, size, 0) : 0);
    }};
    assert_null(ib_cm_open_device(hawser::test::scripted_ucm.verbs("mock0")));
    const int error = errno;
    service.join();
    unlink(address.sun_path);
    return error;
}

}  // namespace

TEST(a_wrong_greeting_is_a_clear_error) {
    char folder[] = "/tmp/hawser-ibcm-XXXXXX";
    assert_non_null(mkdtemp(folder));
    setenv("HAWSER_IBCMD_DIR", folder, 1);
    const int descriptors = hawser::test::open_descriptors();
    assert_int_equal(error_after_greeting({.version = 2}, 12), EPROTONOSUPPORT);
    assert_int_equal(error_after_greeting({.error = EUSERS}, 12), EUSERS);
    assert_int_equal(error_after_greeting({.magic = 1}, 12), EPROTO);
    assert_int_equal(error_after_greeting({}, 12), EPROTO);  // it brings no doorbell
    assert_int_equal(error_after_greeting({}, 5), EPROTO);
    assert_int_equal(error_after_greeting({}, 0), ECONNRESET);
    assert_int_equal(hawser::test::open_descriptors(), descriptors);
    assert_ok(rmdir(folder));

    setenv("HAWSER_IBCMD_DIR", std::string(200, 'x').c_str(), 1);
    assert_null(ib_cm_open_device(hawser::test::scripted_ucm.verbs("mock0")));
    assert_int_equal(errno, ENAMETOOLONG);
}
