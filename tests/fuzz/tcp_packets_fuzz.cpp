// Whatever a peer sends on TCP, it changes only the memory that it was given, and reads nothing else.
//
// The input is a byte that says how to cut the rest, and then the peer's stream. In it, the peer names the
// region by the address 0x1000 and the key 1; the harness puts the real ones in their place.

#include "fuzz/require.hpp"
#include "libhawser/carrier/tcp/packets.hpp"

using namespace hawser;
using namespace hawser::detail;

namespace {

void name_region(std::vector<std::byte>& stream, RemoteMemory region) {
    for (size_t at = 0; at + 12 <= stream.size(); ++at) {
        FieldReader fields{ByteView{stream}.subspan(at)};
        if (const auto address = fields.get<uint64_t>(); address < 0x2000 && fields.get<uint32_t>() == 1) {
            FieldWriter{&stream[at]}.put(region.address + address - 0x1000).put(region.key);
        }
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    FieldReader input{std::as_bytes(std::span{data, size})};
    const size_t cut = 1 + input.get<uint8_t>();
    const ByteView given = input.take(size > 0 ? size - 1 : 0);
    std::vector<std::byte> stream{given.begin(), given.end()};
    if (stream.size() >= TcpGreeting::size && TcpGreeting::may_begin_with(stream)) {
        TcpGreeting::Encoded bytes;
        std::copy_n(stream.begin(), bytes.size(), bytes.begin());
        const TcpGreeting greeting = TcpGreeting::decode(bytes);
        require(TcpGreeting::decode(greeting.encode()).handshake == greeting.handshake);
    }

    // A receive buffer, the region and the target of a read, with guards around each.
    constexpr size_t part = 32;
    constexpr std::byte guard{0x5a};
    std::vector<std::byte> memory(7 * part, guard);
    const auto keys = std::make_shared<KeyTable>();
    const auto region = *keys->borrow({&memory[3 * part], part}, remote_read | remote_write);
    name_region(stream, region->remote());
    PacketStream packets{*keys, part};
    packets.lend({&memory[part]});
    packets.lend({&memory[part]});
    packets.post({.kind = WorkRequest::Kind::read,
                  .size = part,
                  .local_address = reinterpret_cast<uintptr_t>(&memory[5 * part])});

    int frames = 0;
    for (ByteView rest{stream}; !rest.empty() && packets.fault() == PacketStream::Fault::none;) {
        std::array<iovec, 8> pieces{};
        size_t sent = 0;
        for (const iovec& piece : std::span{pieces}.first(packets.gather(pieces))) {
            const size_t offset =
                reinterpret_cast<uintptr_t>(piece.iov_base) - reinterpret_cast<uintptr_t>(memory.data());
            require(offset < memory.size() ? offset >= 3 * part && offset + piece.iov_len <= 4 * part
                                           : piece.iov_len <= 16);
            sent += piece.iov_len;
        }
        packets.note_sent(sent);

        ByteView piece = rest.first(std::min(cut, rest.size()));
        const size_t offered = piece.size();
        if (const std::optional<size_t> frame_size = packets.take(piece)) {
            require(*frame_size <= part && ++frames <= 2);
        }
        rest = rest.subspan(offered - piece.size());
        require(packets.count_done() <= 1);
    }
    for (size_t at = 0; at < memory.size(); ++at) {
        require(at / part % 2 != 0 || memory[at] == guard);
    }
    return 0;
}
