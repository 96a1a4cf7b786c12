// A peer that speaks the wire protocol by hand, over InfiniBand or RoCE, and can break its rules.
// It shares no code with the library.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "sockets.hpp"

namespace hawser::test {

class RawPeer {
public:
    static constexpr uint32_t buffer_size = 1 << 19;
    static constexpr uint16_t credits = 2000;

    using Greeting = std::array<uint8_t, 40>;

    explicit RawPeer(SocketAddress server);
    ~RawPeer();
    RawPeer(const RawPeer&) = delete;
    RawPeer& operator=(const RawPeer&) = delete;

    // The errno of the connect, or 0.
    int connect();

    void send(uint32_t opcode, uint32_t value, std::string_view payload = {}, uint64_t address = 0,
              uint32_t key = 0);
    void send_data(std::string_view bytes);
    void send_to_table(uint32_t opcode, uint32_t value, size_t offset, std::string_view entry);

    // The next message with that opcode.
    uint32_t receive(uint32_t opcode);

    [[nodiscard]] std::string_view table() const { return {memory_.data(), 64}; }
    [[nodiscard]] std::string_view buffer() const { return {&memory_[4096], buffer_size}; }
    [[nodiscard]] uint64_t theirs(size_t offset, size_t size) const;

    Greeting greeting{};

private:
    rdma_cm_id* id_ = nullptr;
    std::vector<char> memory_;
    ibv_mr* region_ = nullptr;
    Greeting theirs_{};
    uint64_t sent_ = 0;
};

}  // namespace hawser::test
