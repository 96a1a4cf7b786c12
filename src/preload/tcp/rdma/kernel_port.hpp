// The program's TCP socket, as the protocol uses it. Everything needs the socket's lock.
#pragma once

#include <sys/socket.h>

#include "preload/moving/ports.hpp"
#include "preload/tcp/tcp_record.hpp"

namespace hawser::preload::tcp {

// Whether the kernel's count of the bytes that have passed this way is ours. No plain call may be under way.
bool counts_agree(const TcpRecord& socket, Way way);

class KernelPort final : public moving::TcpPort {
public:
    explicit KernelPort(TcpRecord& socket) : socket_(socket) {}

    Progress peek(std::span<uint8_t> into) override { return receive(into.data(), into.size(), MSG_PEEK); }
    Progress discard(size_t bytes) override;
    Progress write(moving::Bytes bytes) override;

    [[nodiscard]] uint64_t bytes_written() const override { return socket_.direction(Way::out).bytes; }
    [[nodiscard]] uint64_t bytes_read() const override { return socket_.direction(Way::in).bytes; }
    bool all_writes_were_counted() override { return counts_agree(socket_, Way::out); }
    size_t sure_room() override;

    [[nodiscard]] bool controls_sending() const override {
        return !socket_.shut_for_sending && controls(Way::out);
    }
    [[nodiscard]] bool controls_receiving() const override { return controls(Way::in); }

    void reset_on_close(bool on) override;
    void reset() override;

private:
    struct SendBuffer {
        int size;
        int locks;  // SO_BUF_LOCK, or -1 if the kernel lacks it
        int unsent_limit;
    };

    [[nodiscard]] int fd() const { return socket_.fds.first(); }
    [[nodiscard]] bool controls(Way way) const;
    Progress receive(void* into, size_t size, int flags);
    void enlarge_send_buffer();
    void restore_send_buffer();
    void push() const;

    TcpRecord& socket_;
    linger program_linger_{};
    std::optional<SendBuffer> program_buffer_;
};

}  // namespace hawser::preload::tcp
