#include "libhawser/memory/regions.hpp"

#include "libhawser/errors/errors.hpp"
#include "libhawser/handles.hpp"

namespace hawser::detail {
namespace {

int remote_flags(RemoteAccess access) {
    return (allows(access, RemoteAccess::read) ? IBV_ACCESS_REMOTE_READ : 0) |
           (allows(access, RemoteAccess::write) ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0);
}

uintptr_t address_of(ByteSpan bytes) {
    return reinterpret_cast<uintptr_t>(bytes.data());
}

}  // namespace

Result<Pin> RegionTable::pin(ByteSpan bytes, int access) const noexcept {
    if (auto next = owned_.upper_bound(address_of(bytes)); next != owned_.begin()) {
        const auto& [start, entry] = *--next;
        const ibv_mr& mr = *entry.registration->mr();
        if (address_of(bytes) - start + bytes.size() <= mr.length && (entry.access & access) == access) {
            return Pin{bytes.size(), entry.registration->address_of(bytes.data()), mr.lkey, mr.rkey};
        }
    }
    bytes = bytes.first(std::min(bytes.size(), most_temporary));
    auto made = HAWSER_CHECK(Registration::borrow(domain_, bytes, access));
    const ibv_mr& mr = *made->mr();
    return Pin{bytes.size(), made->address_of(bytes.data()), mr.lkey, mr.rkey, std::move(made)};
}

Result<Region> RegionState::allocate(std::span<const std::shared_ptr<RegionTable>> tables, size_t size,
                                     RemoteAccess access) noexcept {
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Region> {
        const int flags = IBV_ACCESS_LOCAL_WRITE | remote_flags(access);
        auto state = std::make_unique<RegionState>(access);
        state->owns_memory_ = true;
        for (const std::shared_ptr<RegionTable>& table : tables) {
            HAWSER_CHECK(table->keep_device_open());
            auto made = HAWSER_CHECK(
                state->uses_.empty()
                    ? Registration::allocate(table->domain_, size, flags)
                    : Registration::borrow(table->domain_, state->registration().bytes(), flags));
            const Registration& kept = *made;
            state->uses_.push_back({table, std::move(made)});
            table->owned_[address_of(kept.bytes())] = {&kept, flags};
        }
        return Handles::make<Region>(std::move(state));
    });
}

Result<Region> RegionState::expose(const std::shared_ptr<RegionTable>& table, ByteSpan memory,
                                   RemoteAccess access) noexcept {
    return or_out_of_memory(Step::register_memory, [&]() -> Result<Region> {
        HAWSER_CHECK(table->keep_device_open());
        auto made = HAWSER_CHECK(Registration::borrow(table->domain_, memory, remote_flags(access)));
        auto state = std::make_unique<RegionState>(access);
        state->uses_.push_back({table, std::move(made)});
        return Handles::make<Region>(std::move(state));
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
