// A stand-in for the rdma_cm device, for kernels and fabrics that the guest doesn't have. The linker
// sends the library's open(), write() and writev() here.
#pragma once

#include <rdma/rdma_cma_abi.h>

#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace hawser::test {

struct ScriptedKernel {
    static ScriptedKernel& get();

    // Settings.
    int abi = 4;
    uint32_t last_command = UCMA_CMD_WRITE_CM_EVENT;
    bool reports_device_index = true;
    bool joins_pieces = false;  // takes all of a writev() for one write, and so runs only its first command
    uint64_t guid = 0x11;
    uint32_t device_index = 0;
    uint8_t path_port = 1;  // where the path starts; ids are bound to port 1
    ucma_abi_ece peer_ece{};
    std::vector<ucma_user_service_rec> services;

    void queue_event(uint32_t handle, uint32_t type, uint64_t argument = 0);
    void queue_request(uint32_t listener);

    // What it saw.
    struct KernelId {
        uint64_t uid = 0;
        uint32_t events_reported = 0;
        sockaddr_storage source{}, destination{};
        bool routed = false;
    };
    std::map<uint32_t, KernelId> ids;
    std::vector<std::string> frames;
    std::deque<std::pair<uint32_t, ucma_abi_event_resp>> events;  // with the id that each counts against
    uint32_t next_handle = 0;

    [[nodiscard]] int count(uint32_t command) const;
    [[nodiscard]] const std::string& latest_frame(uint32_t command) const;

    template <class Frame>
    Frame latest(uint32_t command) const {
        Frame frame{};
        latest_frame(command).copy(reinterpret_cast<char*>(&frame), sizeof frame);
        return frame;
    }
};

}  // namespace hawser::test
