// Many connections at once on the C++ API.
//
//   burst HOST:PORT FROM COUNT    starts all connects together; prints their rate
//   hold HOST:PORT FROM COUNT     250 at a time; prints microseconds and KiB for each
//   idle HOST:PORT                prints the KiB pinned by an end of an idle link, and its descriptors
#include <hawser/hawser.hpp>
#include <hawser/messages.hpp>
#include <string_view>
#include <vector>

#include "bench.h"

using namespace std::chrono_literals;

namespace {

struct Connector {
    void add(int count) {
        std::vector<hawser::Operation<hawser::Connection>> started;
        started.reserve(count);
        for (int made = 0; made < count; ++made) {
            started.push_back(hawser::connect(loop, target, 120s, options));
        }
        for (auto& operation : started) {
            held.push_back(operation.get());
        }
    }

    const char* target;
    hawser::Options options;
    hawser::Loop loop{};
    std::vector<hawser::Connection> held{};
};

void measure_idle_links(const char* address) {
    constexpr int links = 50;
    hawser::Loop loop;
    hawser::MessageListener listener = hawser::Messages::listen(loop, address).get();
    std::vector<hawser::Messages> ends;
    const auto add_link = [&] {
        ends.push_back(hawser::Messages::connect(loop, address, 30s).get());
        ends.push_back(listener.accept(30s).get());
    };
    add_link();
    const int descriptors = count_descriptors();
    for (int made = 1; made < links; ++made) {
        add_link();
    }
    printf("%f %d\n", pinned_kib() / (2 * links), count_descriptors() - descriptors);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc == 3) {
        measure_idle_links(argv[2]);
        return 0;
    }
    if (argc != 5) {
        return 2;
    }
    const int count = number_in(argv[4]);
    const bool burst = std::string_view{argv[1]} == "burst";
    Connector connector{argv[2], hawser::Options{}.source(argv[3])};
    connector.add(1);
    const double memory = resident_kib();
    const double start = seconds_now();
    for (int left = count; left > 0; left -= burst ? count : 250) {
        connector.add(burst ? count : std::min(left, 250));
    }
    const double taken = seconds_now() - start;
    if (burst) {
        printf("%f\n", count / taken);
    } else {
        printf("%f %f\n", taken / count * 1e6, (resident_kib() - memory) / count);
    }
    fflush(stdout);
    _Exit(0);
}
