#include <hawser/memory.hpp>

#include "libhawser/memory/domain.hpp"

namespace hawser {

Memory::Memory() noexcept = default;
Memory::Memory(std::unique_ptr<detail::Registration> registration) noexcept
    : state_(std::move(registration)) {}
Memory::Memory(Memory&& other) noexcept = default;
Memory& Memory::operator=(Memory&& other) noexcept = default;
Memory::~Memory() = default;

Memory::operator Slice() const& noexcept {
    return state_ ? Slice{state_->bytes(), state_->local_key()} : Slice{};
}

RemoteMemory Memory::remote() const noexcept {
    return state_ ? state_->remote() : RemoteMemory{};
}

ibv_mr* Memory::native() const noexcept {
    return state_ ? static_cast<detail::DeviceRegistration&>(*state_).mr() : nullptr;
}

}  // namespace hawser
