// The program's memory, as one link's carrier knows it.
#pragma once

#include <map>
#include <vector>

#include <hawser/callback.hpp>
#include <hawser/region.hpp>

#include "libhawser/memory/registration.hpp"

namespace hawser::detail {

// Keys for one transfer, with the registration if it was made for that alone.
struct Pin {
    size_t size = 0;
    uint64_t address = 0;  // of its first byte, for the carrier and the peer
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
    std::unique_ptr<Registration> temporary;
};

class RegionTable {
public:
    // So that a transfer of any size fits under a small locked-memory limit.
    static constexpr size_t most_temporary = size_t{4} << 20;

    RegionTable(std::shared_ptr<MemoryDomain> domain, const Address& local)
        : domain_(std::move(domain)), local_(local) {}

    // Call this before giving the program memory that it may keep after the link.
    [[nodiscard]] Result<> keep_device_open() const { return domain_->keep_open(local_); }

    [[nodiscard]] const std::shared_ptr<MemoryDomain>& domain() const { return domain_; }

    // Covers the start of `bytes`, or all. Only a live Region's registration is ever used again.
    [[nodiscard]] Result<Pin> pin(std::span<std::byte> bytes, Rights rights) const noexcept;

    Callback<void(const RegionState&)> on_region_gone;

private:
    friend class RegionState;

    struct Entry {
        const Registration* registration;
        Rights rights;
    };

    std::shared_ptr<MemoryDomain> domain_;
    Address local_;
    std::map<uintptr_t, Entry> owned_;  // by address
};

class RegionState {
public:
    static Result<Region> allocate(std::span<const std::shared_ptr<RegionTable>> tables, size_t size,
                                   RemoteAccess access) noexcept;
    static Result<Region> expose(const std::shared_ptr<RegionTable>& table, std::span<std::byte> memory,
                                 RemoteAccess access) noexcept;

    explicit RegionState(RemoteAccess access) : access_(access) {}
    ~RegionState();
    RegionState(const RegionState&) = delete;
    RegionState& operator=(const RegionState&) = delete;

    [[nodiscard]] const Registration& registration() const { return *uses_.front().registration; }
    [[nodiscard]] bool belongs_to(const RegionTable* table) const {
        return uses_.front().table.get() == table;
    }
    [[nodiscard]] RemoteAccess access() const { return access_; }

private:
    struct Use {
        std::shared_ptr<RegionTable> table;
        std::unique_ptr<Registration> registration;
    };

    RemoteAccess access_;
    bool owns_memory_ = false;
    std::vector<Use> uses_;  // the first registration holds the pages, and the others borrow them
};

}  // namespace hawser::detail
