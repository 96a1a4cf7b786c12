// Plays another node. The input is a byte that picks leader or follower, then steps: a byte below
// 0x80 is the length of a message that follows, and any other is an action.
#include <algorithm>
#include <cstdint>

#include "fuzz/require.hpp"
#include "unit/mesh/fake_wire.hpp"

using namespace hawser;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    detail::FieldReader input{Bytes{data, size}};
    if (size >= sizeof(LinkTag)) {
        LinkTag bytes;
        std::copy_n(reinterpret_cast<const std::byte*>(data), bytes.size(), bytes.begin());
        const std::optional<detail::NodeTag> tag = detail::decode_node_tag(bytes);
        require(!tag || detail::decode_node_tag(detail::encode_node_tag(*tag)) == tag);
    }
    const NodeId self = input.get<uint8_t>() % 2;
    detail::EventQueue events;
    detail::MeshPeer peer{1 - self,
                          {self, 7, {1000, 50}},
                          events,
                          [](Clock::time_point) -> Result<std::unique_ptr<detail::Wire>> {
                              return Error{std::errc::connection_refused, Step::connect};
                          }};
    auto end = std::make_shared<test::WireEnd>();
    Clock::time_point now{};
    while (!input.overrun()) {
        const auto step = input.get<uint8_t>();
        if (step < 0x80) {
            end->arrived.push_back(detail::copy_message(input.take(step)));
        } else if (step % 8 == 0) {
            end = std::make_shared<test::WireEnd>(test::WireEnd{.came_up = true});
            peer.on_accepted(std::make_unique<test::FakeWire>(end), now);
        } else if (step % 8 == 1 && peer.session().has_room()) {
            peer.session().accept("a message");
        } else if (step % 8 == 2 && !events.empty()) {
            require(events.front().event.message.size() <= 50);
            peer.on_given(events.front());
            events.pop_front();
            peer.session().confirm();
        } else if (step % 8 == 3) {
            end->written.clear();
        } else if (step % 8 == 4) {
            end->failed = true;
        } else if (step % 8 == 5) {
            now += std::chrono::seconds{1};
        }
        require(peer.advance(now) > now);
        require(events.size() < 128 && peer.session().settled() <= peer.session().accepted());
    }
    return 0;
}
