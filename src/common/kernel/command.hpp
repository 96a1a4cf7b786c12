// The one seam to the kernel's connection managers: a command is a struct, sent with one write().
//
// A command type has `static constexpr CommandName name`. One that is answered also has a `Reply`
// type and a `response` member, which marshal() points at the reply.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/result.hpp"

namespace hawser::kernel {

struct CommandName {
    uint32_t number;
    const char* text;
};

struct CommandHeader {
    uint32_t number;
    uint16_t body_size;
    uint16_t reply_size;
};

template <class Command>
struct Frame {
    CommandHeader header;
    Command body;
};

template <class Command>
concept Answered = requires { typename Command::Reply; };

template <class Command>
Frame<Command> marshal(const Command& command) {
    static_assert(sizeof(Frame<Command>) == sizeof(CommandHeader) + sizeof(Command));
    return {{Command::name.number, sizeof(Command), 0}, command};
}

template <class Command>
Frame<Command> marshal(const Command& command, void* reply, size_t reply_size) {
    Frame<Command> frame = marshal(command);
    frame.header.reply_size = static_cast<uint16_t>(reply_size);
    frame.body.response = reinterpret_cast<uintptr_t>(reply);
    return frame;
}

base::Status write_frame(int fd, const void* frame, size_t size, CommandName name);
// `replies` has the place of each frame's reply, whose first 32 bits must never be all ones.
base::Status write_frames(int fd, std::span<const iovec> frames, std::span<void* const> replies,
                          CommandName name);

// For replies of varying size, and those with fields that old kernels leave as the caller set them.
template <class Command>
base::Status execute_into(int fd, const Command& command, void* reply, size_t reply_size) {
    const Frame<Command> frame = marshal(command, reply, reply_size);
    return write_frame(fd, &frame, sizeof frame, Command::name);
}

template <Answered Command>
base::Result<typename Command::Reply> execute(int fd, const Command& command) {
    // Initialised here because memory checkers don't see the kernel fill it in.
    typename Command::Reply reply{};
    HAWSER_TRY(execute_into(fd, command, &reply, sizeof reply));
    return reply;
}

template <class Command>
base::Status execute(int fd, const Command& command) {
    const Frame<Command> frame = marshal(command);
    return write_frame(fd, &frame, sizeof frame, Command::name);
}

// Sends several commands that change nothing, in one system call where that works.
template <Answered Command, size_t Count>
base::Result<std::array<typename Command::Reply, Count>> execute_together(
    int fd, const std::array<Command, Count>& commands) {
    std::array<typename Command::Reply, Count> replies{};
    std::array<Frame<Command>, Count> frames{};
    std::array<iovec, Count> pieces{};
    std::array<void*, Count> places{};
    for (size_t index = 0; index < Count; ++index) {
        frames[index] = marshal(commands[index], &replies[index], sizeof replies[index]);
        pieces[index] = {&frames[index], sizeof frames[index]};
        places[index] = &replies[index];
    }
    HAWSER_TRY(write_frames(fd, pieces, places, Command::name));
    return replies;
}

}  // namespace hawser::kernel
