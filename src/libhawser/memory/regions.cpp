#include "libhawser/memory/regions.hpp"

#include "libhawser/access.hpp"
#include "libhawser/errors/errors.hpp"
#include "libhawser/memory/budget.hpp"

namespace hawser::detail {
namespace {

constexpr size_t least_temporary = size_t{64} << 10;

uintptr_t address_of(std::span<std::byte> bytes) {
    return reinterpret_cast<uintptr_t>(bytes.data());
}

}  // namespace

Result<Pin> RegionTable::pin(std::span<std::byte> bytes, Rights rights) const noexcept {
    if (auto next = owned_.upper_bound(address_of(bytes)); next != owned_.begin()) {
        const auto& [start, entry] = *--next;
        const Registration& region = *entry.registration;
        if (address_of(bytes) - start + bytes.size() <= region.bytes().size() &&
            (entry.rights & rights) == rights) {
            return Pin{bytes.size(), region.address_of(bytes.data()), region.local_key(),
                       region.remote().key};
        }
    }
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Pin> {
        bytes = bytes.first(std::min(bytes.size(), most_temporary));
        MemoryDomain::Made made = domain_->borrow(bytes, rights);
        if (!made && made.error() == std::errc::not_enough_memory && bytes.size() > least_temporary) {
            // The rest of the process, or its other links, leave less room than one whole part needs.
            bytes = bytes.first(std::clamp(lockable_bytes() / 2, least_temporary, bytes.size()));
            made = domain_->borrow(bytes, rights);
        }
        auto temporary = HAWSER_CHECK(std::move(made));
        const RemoteMemory start = temporary->remote();
        return Pin{bytes.size(), start.address, temporary->local_key(), start.key, std::move(temporary)};
    });
}

Result<Region> RegionState::allocate(std::span<const std::shared_ptr<RegionTable>> tables, size_t size,
                                     RemoteAccess access) noexcept {
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Region> {
        const Rights rights = local_write | rights_for(access);
        auto state = std::make_unique<RegionState>(access);
        state->owns_memory_ = true;
        for (const std::shared_ptr<RegionTable>& table : tables) {
            HAWSER_CHECK(table->keep_device_open());
            auto made = HAWSER_CHECK(state->uses_.empty()
                                         ? table->domain_->allocate(size, rights)
                                         : table->domain_->borrow(state->registration().bytes(), rights));
            const Registration& kept = *made;
            state->uses_.push_back({table, std::move(made)});
            table->owned_[address_of(kept.bytes())] = {&kept, rights};
        }
        return Access::make<Region>(std::move(state));
    });
}

Result<Region> RegionState::expose(const std::shared_ptr<RegionTable>& table, std::span<std::byte> memory,
                                   RemoteAccess access) noexcept {
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Region> {
        HAWSER_CHECK(table->keep_device_open());
        auto made = HAWSER_CHECK(table->domain_->borrow(memory, rights_for(access)));
        auto state = std::make_unique<RegionState>(access);
        state->uses_.push_back({table, std::move(made)});
        return Access::make<Region>(std::move(state));
    });
}

RegionState::~RegionState() {
    while (!uses_.empty()) {
        RegionTable& table = *uses_.back().table;
        if (owns_memory_) {
            table.owned_.erase(address_of(registration().bytes()));
        }
        if (table.on_region_gone) {
            table.on_region_gone(*this);
        }
        uses_.pop_back();
    }
}

}  // namespace hawser::detail

namespace hawser {

Region::Region() noexcept = default;
Region::Region(std::unique_ptr<detail::RegionState> state) noexcept : state_(std::move(state)) {}
Region::Region(Region&& other) noexcept = default;
Region& Region::operator=(Region&& other) noexcept = default;
Region::~Region() = default;

std::span<std::byte> Region::bytes() const noexcept {
    return state_ ? state_->registration().bytes() : std::span<std::byte>{};
}

RemoteMemory Region::remote() const noexcept {
    return state_ ? state_->registration().remote() : RemoteMemory{};
}

}  // namespace hawser
