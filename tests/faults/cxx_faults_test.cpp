// libhawser's connections and datagrams, with each call failing in turn.
#include "faults/injector.hpp"
#include "kernel/cxx/fixtures.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

std::string spared_address() {
    const Spared spared;
    return fresh_address();
}

// An end that has failed may leave the other with nothing to hear, so this throws for either.
template <class T, class Other>
T get_unless_failed(Operation<T> wanted, Operation<Other>& other, std::optional<Other>& others_value) {
    while (!wanted.ready_within(5ms)) {
        if (!others_value && other.ready()) {
            others_value = other.get();
        }
    }
    return wanted.get();
}

void connect_send_and_close() {
    const std::string address = spared_address();
    Loop loop;
    Listener listener = listen(loop, address, plenty).get();
    auto connecting = connect(loop, address, plenty, Options{}.private_data("hello").tos(8));
    std::optional<Connection> client;
    Connection server = *get_unless_failed(listener.next(plenty), connecting, client).prepare();
    const Memory memory = *server.allocate(100);
    auto receiving = server.receive(memory.slice(50), plenty);
    if (receiving.ready()) {
        receiving.get();
    }
    get_unless_failed(server.accept(plenty), connecting, client);
    if (!client) {
        client = connecting.get();
    }
    client->send(fill(memory, "sent"), plenty).get();
    assert_true(memory.slice(50, receiving.get()).chars() == "sent");
    auto closing = client->close(plenty);
    server.closed(plenty).get();
    server = {};
    closing.get();
}

// iWARP can't withdraw the request, and a thread that tries is held for ten seconds.
void give_up_on_a_silent_listener() {
    const std::string address = spared_address();
    Loop stalled;
    const Listener listener = listen(stalled, address, plenty).get();
    Loop loop;
    const Stopwatch watch;
    const Result<Connection> connected = connect(loop, address, 200ms).wait();
    assert_true(watch.milliseconds() < 5000);
    assert_false(connected.has_value());
    if (connected.error().code() != std::errc::timed_out) {
        connected.value();
    }
}

void join_and_send() {
    const std::string address = spared_address();
    Loop loop;
    DatagramEndpoint member = open_datagram(loop, address, plenty).get();
    const MulticastGroup group = member.join("239.1.2.7", plenty).get();
    member.send(group.destination(), "all", plenty).get();
}

void resolve_and_answer() {
    const std::string address = spared_address();
    Loop loop;
    DatagramEndpoint endpoint = open_datagram(loop, address, plenty).get();
    std::array<std::byte, 8> bytes{};
    endpoint.send(endpoint.resolve(address, plenty).get(), "ask", plenty).get();
    endpoint.send(endpoint.receive(bytes, plenty).get().sender, "answer", plenty).get();
    assert_int_equal(endpoint.receive(bytes, plenty).get().size, 6);
}

template <void (*flow)()>
int error_of() try {
    flow();
    return 0;
} catch (const Exception& failed) {
    return failed.code().value();
} catch (const std::bad_alloc&) {
    return ENOMEM;  // from Options, or from making the Exception
}

}  // namespace

// The other end's failure shows as a reject, or as the end of the connection.
TEST_WITHIN(connect_and_accept, 200) {
    fail_each_call(error_of<connect_send_and_close>, {ECONNREFUSED, ECONNRESET, ECONNABORTED});
}

TEST_WITHIN(multicast, 200) {
    if (on_iwarp()) {
        skip_test("iWARP has no datagrams");
    }
    fail_each_call(error_of<join_and_send>);
}

TEST_WITHIN(datagrams, 200) {
    if (on_iwarp()) {
        skip_test("iWARP has no datagrams");
    }
    fail_each_call(error_of<resolve_and_answer>, {ECONNREFUSED});
}

TEST_WITHIN(an_abandoned_connect_keeps_its_deadline, 300) {
    fail_each_call(error_of<give_up_on_a_silent_listener>);
}
