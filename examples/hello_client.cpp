#include <cstdio>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    const char* target = argc > 1 ? argv[1] : "192.0.2.1:7471";
    hawser::Loop loop;
    auto server = hawser::connect(loop, target, 3s, hawser::Options{}.private_data("hello")).get();
    std::printf("the server says %s\n", server.peer_data().printable().c_str());
    server.close(3s).get();
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());  // the step, both addresses, the cause and the fix
    return 1;
}
