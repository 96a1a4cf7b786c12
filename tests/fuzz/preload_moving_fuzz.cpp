// The input makes the simulation's choices. If its first byte is odd, the peer is an impostor instead, whose
// statuses, arrivals and TCP bytes are the input's.
#include <algorithm>
#include <cstdio>
#include <utility>

#include "fuzz/require.hpp"
#include "unit/preload/simulation.hpp"

using namespace hawser::preload::moving;

namespace {

void check_rule(bool holds, const char* rule) {
    if (!holds) {
        std::fprintf(stderr, "broken rule: %s\n", rule);
    }
    require(holds);
}

template <class Message>
void check_decoding(Bytes bytes) {
    if (const std::optional<Message> message = Message::decode(bytes)) {
        require(Message::decode(message->encode())->encode() == message->encode());
    }
}

// It knows the digests and the nonce, but not the secret.
void play_impostor(simulation::World& world, const Bytes& rest) {
    simulation::Endpoint& end = world.ends[0];
    const auto any = [&](uint32_t below) { return world.choose(below); };
    const Nonce nonce{1, 2, 3};
    world.interleaves = false;
    world.reset_is_excused = true;
    world.attach();
    Protocol protocol{{end.queue->exposed.data(),
                       end.queue->send_ring.data(),
                       any(2) == 0,
                       {1, 2, 3},
                       nonce,
                       {},
                       1 << 20,
                       1,
                       2},
                      end,
                      end};
    for (uint32_t sequence = 1; !rest.empty() && !protocol.is_finished(); ++sequence) {
        simulation::Pipe& in = world.pipes[1];
        if (const uint32_t what = any(6); what == 0) {
            const auto status = Status{sequence,
                                       any(8),
                                       any(3),
                                       any(3),
                                       3,
                                       any(2) * in.taken,
                                       any(99),
                                       any(9),
                                       any(2) * any(1 << 20),
                                       static_cast<uint8_t>(any(4)),
                                       any(8) == 7,
                                       any(8) == 7,
                                       true}
                                    .encode();
            std::copy(status.begin(), status.end(), end.queue->exposed.begin());
        } else if (what == 1) {
            end.queue->arrivals = {any(1 << 19), any(200), any(32) == 31};
        } else if (what == 2) {
            const auto marker = Marker{nonce, Marker::Kind{any(4)}, 2, 1 + any(2), any(1 << 19)}.encode();
            in.bytes.insert(in.bytes.end(), marker.begin(), marker.end() - (any(4) == 3 ? any(40) : 0));
            in.delivered = in.bytes.size();
        } else if (what == 3) {
            protocol.consume(std::min<size_t>(any(1 << 19), protocol.readable()));
        } else if (what == 4 && any(8) == 7) {
            protocol.hand_over();
        }
        protocol.advance(world.now += Time{any(100)}, true);
        protocol.commit(std::min<size_t>(any(100), protocol.space().size()));
        for (const simulation::Request& request : std::exchange(end.queue->unsent, {})) {
            require(request.kind != simulation::Request::Kind::data);
        }
        require(protocol.readable() <= window);
        require(protocol.data().data() + protocol.data().size() <= end.queue->exposed.data() + exposed_size);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Bytes rest{data, size};
    check_decoding<Greeting>(rest);
    check_decoding<Status>(rest);
    check_decoding<Marker>(rest);
    const auto choose = [&](uint32_t below) {
        uint32_t value = 0;
        for (uint32_t range = below - 1; range > 0 && !rest.empty(); range >>= 8, rest = rest.subspan(1)) {
            value = (value << 8) | rest.front();
        }
        return value % below;
    };
    simulation::World world{choose, check_rule};
    if (choose(2) == 1) {
        play_impostor(world, rest);
        return 0;
    }
    world.attach();
    while (!rest.empty()) {
        world.run(1);
    }
    world.drain();
    return 0;
}
