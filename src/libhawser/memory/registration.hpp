// Memory that a carrier may use, and the domain in which its keys hold.
#pragma once

#include <memory>
#include <span>

#include <hawser/memory.hpp>

#include "common/verbs/pages.hpp"
#include "libhawser/loop/fork_guard.hpp"

namespace hawser::detail {

// What may be done with registered memory, as a set of bits. The local end can always read it.
using Rights = unsigned;
constexpr Rights local_write = 1;
constexpr Rights remote_write = 2;
constexpr Rights remote_read = 4;

inline bool allows(RemoteAccess given, RemoteAccess needed) {
    return given == needed || given == RemoteAccess::read_write;
}

inline Rights rights_for(RemoteAccess access) {
    return (allows(access, RemoteAccess::read) ? remote_read : 0) |
           (allows(access, RemoteAccess::write) ? remote_write | local_write : 0);
}

// It keeps its domain. Once it is destroyed, no carrier and no peer can touch the bytes.
class Registration {
public:
    virtual ~Registration() {
        if (fork_guard_.inherited()) {
            pages_.forget();
        }
    }
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

    [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
    [[nodiscard]] uint32_t local_key() const { return local_key_; }
    [[nodiscard]] RemoteMemory remote() const { return remote_; }
    [[nodiscard]] size_t pinned_bytes() const { return pinned_bytes_; }

    // For the carrier and for peers. In a pooled domain, memory that peers can reach may not have the
    // program's addresses.
    [[nodiscard]] uint64_t address_of(const std::byte* byte) const {
        return remote_.address + static_cast<size_t>(byte - bytes_.data());
    }

protected:
    explicit Registration(std::span<std::byte> bytes) : bytes_(bytes) {}

    ForkGuard fork_guard_;
    RemoteMemory remote_;
    uint32_t local_key_ = 0;
    size_t pinned_bytes_ = 0;

private:
    friend class MemoryDomain;

    std::span<std::byte> bytes_;
    verbs::Pages pages_;  // empty if the bytes are borrowed
};

class MemoryDomain : public std::enable_shared_from_this<MemoryDomain> {
public:
    using Made = Result<std::unique_ptr<Registration>>;

    virtual ~MemoryDomain() = default;

    // allocate() maps zeroed pages, which a forked child lacks.
    Made allocate(size_t size, Rights rights) noexcept;
    Made borrow(std::span<std::byte> bytes, Rights rights) noexcept;

    // What memory needs in order to be the target of a read.
    [[nodiscard]] virtual Rights read_target_rights() const { return local_write; }

    // Whether registrations count against the locked-memory limit.
    [[nodiscard]] virtual bool pins() const { return false; }

    // Call this before giving the program memory that it may keep after its connection.
    virtual Result<> keep_open(const Address& /*local*/) const noexcept { return {}; }

    [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }

protected:
    virtual Made register_bytes(std::span<std::byte> bytes, Rights rights) = 0;  // may throw bad_alloc

    ForkGuard fork_guard_;
};

}  // namespace hawser::detail
