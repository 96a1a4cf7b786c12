// What libibcm and hawser-ibcmd say to each other: ucm commands, with what they point to alongside.
//
// Every packet has a fixed size and host byte order, and is laid out alike for 32 and 64 bits.
// docs/libibcm.md describes the exchange.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/kernel/ucm_commands.hpp"

namespace hawser::kernel::ucm {

constexpr uint32_t framing_magic = 0x4962436d;  // "IbCm"
constexpr uint32_t framing_version = 1;

// The service's first packet, the same in every version. Unless it holds an error it brings the
// doorbell, a socket in which one byte lies while any event waits.
struct ServiceGreeting {
    uint32_t magic = framing_magic;
    uint32_t version = framing_version;
    int32_t error = 0;
};

struct ServiceRequest {
    uint32_t magic = framing_magic;
    uint32_t version = framing_version;
    CommandHeader header{};
    uint8_t body[64]{};  // each pointer in it is 1 if its slot below is filled, or else 0
    uint8_t data[256]{};
    uint8_t info[256]{};
    ib_user_path_rec path{};
    ib_user_path_rec alternate_path{};
};

struct Response {
    int32_t error = 0;
    uint32_t silence_doorbell = 0;  // the last event is gone, so the client takes the byte out
    uint8_t reply[192]{};
    uint8_t data[224]{};
    uint8_t info[72]{};
};

static_assert(sizeof(ServiceRequest) == 720 && sizeof(Response) == 496);

// Calls visit(pointer, slot, size) for each buffer that the command sends.
template <class Command, class AnyRequest, class Visit>
void for_each_attachment(Command& command, AnyRequest& request, Visit visit) {
    if constexpr (requires { command.len; }) {
        visit(command.data, request.data, command.len);
    } else if constexpr (requires { command.status; }) {
        visit(command.data, request.data, command.data_len);
        visit(command.info, request.info, command.info_len);
    }
    if constexpr (requires { command.path; }) {
        visit(command.path, &request.path, sizeof request.path);
    } else if constexpr (requires { command.primary_path; }) {
        visit(command.primary_path, &request.path, sizeof request.path);
        visit(command.alternate_path, &request.alternate_path, sizeof request.alternate_path);
    }
}

template <class Command>
ServiceRequest flatten(Command command) {
    static_assert(sizeof command <= sizeof ServiceRequest::body);
    ServiceRequest request;
    request.header = {Command::name.number, sizeof command, 0};
    for_each_attachment(command, request, [](__u64& pointer, void* slot, size_t size) {
        if (pointer != 0) {
            std::memcpy(slot, pointer_at(pointer), size);
            pointer = 1;
        }
    });
    if constexpr (Answered<Command>) {
        request.header.reply_size = sizeof(typename Command::Reply);
    }
    if constexpr (requires { command.info_len; } && Answered<Command>) {
        command.data = command.info = 0;  // these come back in the response
    }
    std::memcpy(request.body, &command, sizeof command);
    return request;
}

// The command as the kernel would see it, its pointers leading into the request.
template <class Command>
base::Result<Command> unflatten(const ServiceRequest& request) {
    Command command;
    if (request.header.body_size != sizeof command) {
        return base::Errno{EINVAL};
    }
    std::memcpy(&command, request.body, sizeof command);
    for_each_attachment(command, request, [](__u64& pointer, const void* slot, size_t) {
        pointer = pointer != 0 ? address_of(slot) : 0;
    });
    return command;
}

}  // namespace hawser::kernel::ucm
