#include <cstdio>
#include <hawser/hawser.hpp>
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    hawser::Loop loop;
    auto listener = hawser::listen(loop, argc > 1 ? argv[1] : ":7471", 3s).get();
    auto request = listener.next(hawser::forever).get();
    std::printf("the client says %s\n", request.peer_data().printable().c_str());
    auto client = request.accept(3s, hawser::Options{}.private_data("welcome")).get();
    client.closed(3s).get();
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
