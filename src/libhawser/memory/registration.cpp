#include "libhawser/memory/registration.hpp"

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {

MemoryDomain::Made MemoryDomain::borrow(std::span<std::byte> bytes, Rights rights) noexcept {
    if (bytes.empty()) {
        return make_error(std::errc::invalid_argument, {Step::register_memory},
                          "there are no bytes to register");
    }
    if (inherited()) {
        return inherited_error(Step::register_memory);
    }
    return or_out_of_memory(Step::register_memory, [&] { return register_bytes(bytes, rights); });
}

MemoryDomain::Made MemoryDomain::allocate(size_t size, Rights rights) noexcept {
    if (size == 0) {
        return borrow({}, rights);
    }
    base::Result<verbs::Pages> pages = verbs::Pages::map(size);
    if (!pages) {
        return format_error(std::errc::not_enough_memory, {Step::register_memory}, "",
                            "%zu bytes could not be mapped", size);
    }
    Made made = borrow(std::as_writable_bytes(pages->bytes()), rights);
    if (made) {
        (*made)->pages_ = *std::move(pages);
    }
    return made;
}

}  // namespace hawser::detail
