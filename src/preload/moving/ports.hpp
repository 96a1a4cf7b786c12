// What the protocol needs from the TCP socket and from the queue pair. No call here waits.
#pragma once

#include "preload/moving/wire.hpp"

namespace hawser::preload::moving {

class TcpPort {
public:
    enum class End { open, finished, reset };
    struct Progress {
        size_t bytes = 0;
        End end = End::open;  // of the connection, behind those bytes
    };

    virtual Progress peek(std::span<uint8_t> into) = 0;
    virtual Progress discard(size_t bytes) = 0;
    virtual Progress write(Bytes bytes) = 0;

    // All that has passed through the socket, markers and repeated bytes included.
    [[nodiscard]] virtual uint64_t bytes_written() const = 0;
    [[nodiscard]] virtual uint64_t bytes_read() const = 0;
    // Whether the kernel agrees with bytes_written(). If not, something writes without our knowledge.
    virtual bool all_writes_were_counted() = 0;

    // How many more bytes write() is sure to take, even if the peer reads nothing.
    virtual size_t sure_room() = 0;

    // False while the program may send, or may receive, without asking the protocol.
    [[nodiscard]] virtual bool controls_sending() const = 0;
    [[nodiscard]] virtual bool controls_receiving() const = 0;

    // While this is on, the death of the process resets the connection.
    virtual void reset_on_close(bool on) = 0;
    // Resets the connection. The program gets errors from then on, and never the end of the file.
    virtual void reset() = 0;

protected:
    ~TcpPort() = default;
};

class RdmaPort {
public:
    struct Arrivals {
        uint64_t bytes = 0;
        uint32_t messages = 0;
        bool failed = false;
    };

    // How a status is made known to the peer.
    enum class Notice {
        none,   // for when it has no receive left
        quiet,  // wakes it only if it waits for room
        waking,
    };

    virtual Arrivals poll() = 0;

    // Room for three last requests is kept besides.
    [[nodiscard]] virtual bool has_room() const = 0;
    // From this end's ring to the same place in the peer's.
    virtual void write_data(uint32_t offset, uint32_t length) = 0;
    virtual void write_status(const Status& status, Notice notice) = 0;
    virtual void read_marker_count() = 0;

    // Whether a status that says `left`, and all before it, has reached the peer's memory.
    [[nodiscard]] virtual bool all_delivered() const = 0;
    [[nodiscard]] virtual std::optional<uint8_t> marker_count() const = 0;

protected:
    ~RdmaPort() = default;
};

}  // namespace hawser::preload::moving
