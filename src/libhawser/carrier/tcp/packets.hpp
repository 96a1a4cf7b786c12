// Frames, probes, writes and reads as packets in a stream of bytes. Does no I/O. See docs/wire-format.md.
#pragma once

#include <sys/uio.h>

#include "libhawser/carrier/carrier.hpp"
#include "libhawser/fields.hpp"
#include "libhawser/loop/ring_buffer.hpp"
#include "libhawser/memory/key_table.hpp"

namespace hawser::detail {

// What each end sends first.
struct TcpGreeting {
    static constexpr size_t size = 8 + handshake_size;
    using Encoded = std::array<std::byte, size>;

    // False as soon as the first bytes show that the rest is not worth waiting for.
    static bool may_begin_with(ByteView start);
    static TcpGreeting decode(const Encoded& bytes);
    [[nodiscard]] Encoded encode() const;

    bool rejects = false;
    HandshakeBytes handshake{};
};

class PacketStream {
public:
    enum class Fault : uint8_t {
        none,
        violation,   // the peer broke the format
        trespass,    // the peer named memory that it may not use, or that has gone meanwhile
        denied,      // the peer says the same of this end
        denied_raw,  // and the program gave that key
    };

    // The keys must outlive it.
    PacketStream(const KeyTable& keys, size_t buffer_size) : keys_(keys), buffer_size_(buffer_size) {}

    // These may throw bad_alloc, as may take() and copy_unsent_frames().
    void lend(const Buffer& buffer) { receive_buffers_.push(buffer.data); }
    void post(const WorkRequest& work);
    void post_idle() { queue_packet(Type::idle, 0); }

    // Output: gather(), send some of it, note_sent(). Then copy_unsent_frames(), before a frame's buffer is
    // used again.
    [[nodiscard]] bool has_output() const { return !output_.empty(); }
    [[nodiscard]] bool has_unsent_frames() const { return unsent_frames_ != 0; }
    size_t gather(std::span<iovec> into);  // returns how many pieces it has filled
    void note_sent(size_t bytes);
    void copy_unsent_frames();
    void drop_output();
    [[nodiscard]] uint64_t bytes_sent() const { return bytes_sent_; }

    // Input. Takes bytes up to the end of one packet. If that is a frame, returns its size.
    std::optional<size_t> take(ByteView& input);
    // Where the rest of the current packet goes. Bytes that are put there are then given to take() in place.
    ByteSpan payload_room();

    // A probe is done when the peer's host has acknowledged it.
    void note_acknowledged(uint64_t bytes) { bytes_acknowledged_ = bytes; }
    [[nodiscard]] bool has_open_probe() const { return open_probes_ != 0; }
    uint64_t count_done();

    [[nodiscard]] Fault fault() const { return fault_; }
    [[nodiscard]] const char* violation() const { return violation_; }

private:
    enum class Type : uint8_t { frame = 1, write, read, written, read_data, probe, idle, denied };
    static constexpr size_t short_header = 4;
    static constexpr size_t long_header = 16;

    struct Outgoing {
        Type type = Type::idle;
        std::array<std::byte, long_header> header{};
        size_t header_size = 0;
        size_t size = 0;  // of the payload
        const std::byte* payload = nullptr;
        RemoteMemory source;                // of read_data; looked up at each use, since its region may go
        std::unique_ptr<std::byte[]> copy;  // of a frame that had to wait
    };

    struct OpenRequest {
        WorkRequest work;
        uint64_t end_offset = 0;  // of its packet in the stream
        bool answered = false;
    };

    static bool names_memory(Type type) { return type == Type::write || type == Type::read; }
    static bool has_payload(Type type) {
        return type == Type::frame || type == Type::write || type == Type::read_data;
    }

    Outgoing& queue_packet(Type type, size_t size, RemoteMemory where = {});
    bool take_header(ByteView& input);
    void begin_packet();
    std::optional<size_t> end_packet();
    OpenRequest* oldest_transfer();
    void deny();
    void refuse(const char* what);

    const KeyTable& keys_;
    size_t buffer_size_;
    Fault fault_ = Fault::none;
    const char* violation_ = nullptr;

    RingBuffer<OpenRequest> requests_;
    uint64_t done_ = 0;
    size_t open_probes_ = 0;

    RingBuffer<Outgoing> output_;
    size_t front_sent_ = 0;
    size_t unsent_frames_ = 0;
    size_t unsent_answers_ = 0;
    uint64_t bytes_queued_ = 0;
    uint64_t bytes_sent_ = 0;
    uint64_t bytes_acknowledged_ = 0;

    // The packet that is arriving.
    RingBuffer<std::byte*> receive_buffers_;
    std::array<std::byte, long_header> header_{};
    size_t header_filled_ = 0;
    bool in_payload_ = false;
    Type type_ = Type::idle;
    size_t size_ = 0;
    size_t filled_ = 0;
    RemoteMemory where_;
};

}  // namespace hawser::detail
