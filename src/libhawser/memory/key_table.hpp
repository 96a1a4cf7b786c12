// The memory domain of a carrier that has no device. It pins nothing, and checks each access by a peer.
#pragma once

#include <unordered_map>

#include "libhawser/memory/registration.hpp"

namespace hawser::detail {

// It belongs to one connection, and to the thread that uses its loop.
class KeyTable final : public MemoryDomain {
public:
    // Null unless one registration has all of those bytes, and gives that right.
    [[nodiscard]] std::byte* find(RemoteMemory where, size_t size, Rights right) const;

    [[nodiscard]] bool has_window_for(size_t /*size*/) const override { return true; }
    Result<std::unique_ptr<MemoryWindow>> open_window(std::shared_ptr<const Registration> base,
                                                      std::span<std::byte> bytes, Rights rights) override;

private:
    class Entry;

    Made register_bytes(std::span<std::byte> bytes, Rights rights) override;

    std::unordered_map<uint32_t, const Entry*> entries_;
};

}  // namespace hawser::detail
