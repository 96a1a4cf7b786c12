// A ucm device, and its files in sysfs, behind the linker's wrappers for open() and write().
#pragma once

#include <infiniband/cm.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

namespace hawser::test {

// Fields are found by offset, so that the tests don't lean on the structs that they check.
struct RawBytes {
    template <class T>
    [[nodiscard]] T get(size_t offset) const {
        T value;
        std::memcpy(&value, start + offset, sizeof value);
        return value;
    }
    template <class T>
    void put(size_t offset, T value) const {
        std::memcpy(start + offset, &value, sizeof value);
    }
    [[nodiscard]] uint8_t u8(size_t offset) const { return start[offset]; }
    [[nodiscard]] uint32_t u32(size_t offset) const { return get<uint32_t>(offset); }
    [[nodiscard]] RawBytes follow(size_t offset) const {
        return {reinterpret_cast<uint8_t*>(static_cast<uintptr_t>(get<uint64_t>(offset)))};
    }

    uint8_t* start;
};

struct ScriptedDevice {
    // What the next write must be. The check sees its body and may fill in a reply.
    void expect(uint32_t number, uint16_t body_size, uint16_t reply_size,
                std::function<void(RawBytes)> check);
    void set_readable(bool readable) const;

    ibv_context* verbs(const char* name = "mthca0");

    std::string abi_version = "5\n";
    int next_error = 0;  // ENODATA stands for a short write
    int fd = -1;
    std::function<void(RawBytes frame, size_t size)> next_write;
    ibv_device device{};
    ibv_context context{};
};

extern ScriptedDevice scripted_ucm;

// That many allocations from now, one throws. 0 turns it off.
extern int allocations_until_failure;

}  // namespace hawser::test
