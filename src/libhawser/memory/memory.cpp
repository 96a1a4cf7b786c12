#include <hawser/memory.hpp>

#include "libhawser/memory/domain.hpp"

namespace hawser {

Memory::Memory() noexcept = default;
Memory::Memory(std::unique_ptr<detail::Registration> registration) noexcept
    : registration_(std::move(registration)) {}
Memory::Memory(Memory&& other) noexcept = default;
Memory& Memory::operator=(Memory&& other) noexcept = default;
Memory::~Memory() = default;

Memory::operator Slice() const& noexcept {
    return registration_ ? Slice{registration_->bytes(), native()->lkey} : Slice{};
}

RemoteMemory Memory::remote() const noexcept {
    return registration_ ? registration_->remote() : RemoteMemory{};
}

ibv_mr* Memory::native() const noexcept {
    return registration_ ? registration_->mr() : nullptr;
}

}  // namespace hawser
