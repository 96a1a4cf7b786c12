// round-trips callbacks|in-place|blocking ADDRESS COUNT: sends 64 bytes to and fro, with both ends on one
// spinning loop. Under callgrind --collect-atstart=no, only the round trips after a warm-up are counted.
#include <valgrind/callgrind.h>

#include <array>
#include <cstdio>
#include <string>

#include <hawser/messages.hpp>

using namespace std::chrono_literals;

namespace {

void run_round_trips(std::string_view way, hawser::Loop& loop, hawser::Messages& near, hawser::Messages& far,
                     int count) {
    const std::array<std::byte, 64> data{};
    if (way == "blocking") {
        for (; count > 0; --count) {
            near.send(data, 10s).get();
            far.send(far.receive(10s).get().bytes(), 10s).get();
            near.receive(10s).get();
        }
        return;
    }
    const auto go_on = [&] { --count > 0 ? near.post(data).value() : loop.stop(); };
    if (way == "in-place") {
        far.on_message_in_place([&](hawser::Bytes message) { far.post(message).value(); });
        near.on_message_in_place([&](hawser::Bytes) { go_on(); });
    } else {
        far.on_message([&](hawser::Message message) { far.post(message.bytes()).value(); });
        near.on_message([&](hawser::Message) { go_on(); });
    }
    near.post(data).value();
    loop.run(200s);
    if (count != 0) {
        throw std::runtime_error{"the round trips did not end"};
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 4) {
        throw std::runtime_error{"usage: round-trips callbacks|in-place|blocking ADDRESS COUNT"};
    }
    hawser::Loop loop;
    loop.spin_for(1s);
    auto listener = hawser::Messages::listen(loop, std::string{argv[2]} + ":0", 60s).get();
    auto near = hawser::Messages::connect(loop, listener.local_address().to_string(), 60s).get();
    auto far = listener.accept(60s).get();
    run_round_trips(argv[1], loop, near, far, 100);
    CALLGRIND_TOGGLE_COLLECT;
    run_round_trips(argv[1], loop, near, far, std::stoi(argv[3]));
    CALLGRIND_TOGGLE_COLLECT;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
