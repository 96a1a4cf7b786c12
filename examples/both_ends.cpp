// Both ends of a link in one program. With HAWSER_CARRIER=tcp it needs no RDMA device.
#include <cstdio>

#include <hawser/hawser.hpp>

using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    hawser::Loop loop;
    auto listener = hawser::Messages::listen(loop, argc > 1 ? argv[1] : "127.0.0.1:0").get();
    auto client = hawser::Messages::connect(loop, listener.local_address().to_string()).get();
    auto server = listener.accept(3s).get();

    client.send("ahoy", 3s).get();
    const hawser::Message message = server.receive(3s).get();
    std::printf("%s, over %s\n", message.bytes().printable().c_str(), to_string(server.carrier()));
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());  // the step, both addresses, the cause and the fix
    return 1;
}
