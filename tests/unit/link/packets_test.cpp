// Two ends of the TCP carrier's format, with the stream cut at seeded places.
#include "libhawser/carrier/tcp/packets.hpp"

#include <random>

#include "support/test.hpp"

using namespace hawser;
using namespace hawser::detail;

namespace {

using Payload = std::vector<std::byte>;

struct PacketEnd {
    // Moves at most that many bytes.
    void send_to(PacketEnd& peer, size_t most) {
        std::array<iovec, 8> pieces{};
        Payload bytes;
        for (const iovec& piece : std::span{pieces}.first(packets.gather(pieces))) {
            const auto* start = static_cast<const std::byte*>(piece.iov_base);
            bytes.insert(bytes.end(), start, start + std::min(piece.iov_len, most - bytes.size()));
        }
        packets.note_sent(bytes.size());
        for (ByteView input{bytes}; !input.empty() && peer.packets.fault() == PacketStream::Fault::none;) {
            if (const std::optional<size_t> size = peer.packets.take(input)) {
                peer.frames.emplace_back(peer.buffer.data(), peer.buffer.data() + *size);
            }
        }
    }

    void post(WorkRequest::Kind kind, Payload& local, RemoteMemory remote = {}) {
        packets.post({.kind = kind,
                      .size = static_cast<uint32_t>(local.size()),
                      .local_address = reinterpret_cast<uintptr_t>(local.data()),
                      .remote = remote});
        packets.copy_unsent_frames();
    }

    std::shared_ptr<KeyTable> keys = std::make_shared<KeyTable>();
    PacketStream packets{*keys, 256};
    Payload buffer = Payload(256);
    std::vector<Payload> frames;
};

}  // namespace

TEST(frames_writes_and_reads_survive_any_cuts) {
    using enum WorkRequest::Kind;
    for (unsigned seed = 0; seed < 200; ++seed) {
        std::mt19937 random{seed};
        const auto any_payload = [&] {
            Payload bytes(1 + random() % 256);
            std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
            return bytes;
        };
        PacketEnd near;
        PacketEnd far;
        Payload target(256);
        const auto region = *far.keys->borrow(target, remote_read | remote_write);
        std::vector<Payload> sent;
        Payload written = any_payload();
        Payload got(written.size());
        for (const WorkRequest::Kind kind : {frame, write, frame, read, frame}) {
            if (kind == frame) {
                Payload reused = sent.emplace_back(any_payload());
                far.packets.lend({far.buffer.data()});
                near.post(frame, reused);
                std::ranges::fill(reused, std::byte{});
            } else {
                near.post(kind, kind == write ? written : got, region->remote());
            }
        }
        while (near.packets.has_output() || far.packets.has_output()) {
            near.send_to(far, random() % 40);
            far.send_to(near, random() % 40);
        }
        assert_int_equal(near.packets.count_done(), 5);
        assert_true(far.frames == sent && got == written);
    }
}

TEST(a_probe_is_done_when_its_bytes_have_been_acknowledged) {
    PacketEnd near;
    PacketEnd far;
    near.packets.post({.kind = WorkRequest::Kind::probe});
    near.send_to(far, 100);
    near.packets.note_acknowledged(3);
    assert_int_equal(near.packets.count_done(), 0);
    near.packets.note_acknowledged(4);
    assert_int_equal(near.packets.count_done(), 1);
}

TEST(memory_that_goes_in_the_middle_of_a_write_or_a_read_is_not_touched_again) {
    for (const auto kind : {WorkRequest::Kind::write, WorkRequest::Kind::read}) {
        PacketEnd near;
        PacketEnd far;
        Payload local(100, std::byte{1});
        Payload target(100);
        auto region = *far.keys->borrow(target, remote_read | remote_write);
        near.post(kind, local, region->remote());
        near.send_to(far, 16 + 10);
        far.send_to(near, 4 + 10);
        region.reset();
        near.send_to(far, 1000);
        far.send_to(near, 1000);
        assert_true(far.packets.fault() == PacketStream::Fault::trespass);
        assert_true(target[10] == std::byte{} && local[10] == std::byte{1});
        assert_int_equal(near.packets.count_done(), 0);
    }
}
