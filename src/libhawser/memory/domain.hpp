// A protection domain, and memory registered in it. Both may be used from any thread.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <span>

#include <hawser/memory.hpp>
#include <hawser/result.hpp>

#include "common/verbs/traits.hpp"
#include "libhawser/loop/fork_guard.hpp"

namespace hawser::detail {

class DeviceHold;

class Domain {
public:
    enum class Kind : uint8_t {
        shared,  // the one that this process has on the device, for as long as anything uses it
        own,
        pooled,  // its own, unless the device has few; then its memory has secret addresses
    };

    static Result<std::shared_ptr<Domain>> open(ibv_context* context, Kind kind) noexcept;

    Domain(std::shared_ptr<DeviceHold> device, verbs::Addressing addressing);
    ~Domain();
    Domain(const Domain&) = delete;
    Domain& operator=(const Domain&) = delete;

    [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
    [[nodiscard]] ibv_context* context() const { return pd_->context; }
    [[nodiscard]] const verbs::Traits& traits() const;
    [[nodiscard]] verbs::Addressing addressing() const { return addressing_; }
    [[nodiscard]] const ibv_device_attr& limits() const;
    [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }
    [[nodiscard]] const std::shared_ptr<DeviceHold>& device() const { return device_; }

    // librdmacm may close an unplugged device that no id or device list refers to. What can outlive
    // its connection calls one of these first: with such an id or list, or with an address of the device.
    void keep_open(std::shared_ptr<void> anchor) const;
    Result<> keep_open(const Address& local) const noexcept;

private:
    static Result<std::shared_ptr<Domain>> create(const std::shared_ptr<DeviceHold>& device,
                                                  verbs::Addressing addressing);

    ForkGuard fork_guard_;
    std::shared_ptr<DeviceHold> device_;
    verbs::Addressing addressing_;
    verbs::Owned<ibv_pd> pd_;
};

// It keeps its domain. If it may outlive every connection, see Domain::keep_open.
class Registration {
public:
    // `access` is a set of IBV_ACCESS flags. allocate() maps zeroed pages, which a forked child lacks.
    static Result<std::unique_ptr<Registration>> allocate(std::shared_ptr<Domain> domain, size_t size,
                                                          int access) noexcept;
    static Result<std::unique_ptr<Registration>> borrow(std::shared_ptr<Domain> domain,
                                                        std::span<std::byte> bytes, int access) noexcept;

    Registration(std::shared_ptr<Domain> domain, std::span<std::byte> bytes)
        : domain_(std::move(domain)), bytes_(bytes) {}
    ~Registration();
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

    [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
    [[nodiscard]] ibv_mr* mr() const { return region_.mr.get(); }
    // For peers and for the device. In a pooled domain, memory that peers can reach may not have the
    // program's addresses.
    [[nodiscard]] uint64_t address_of(const std::byte* byte) const { return region_.address_of(byte); }
    [[nodiscard]] RemoteMemory remote() const { return {address_of(bytes_.data()), mr()->rkey}; }
    [[nodiscard]] size_t pinned_bytes() const { return verbs::pinned_size(bytes_.data(), bytes_.size()); }
    [[nodiscard]] const std::shared_ptr<Domain>& domain() const { return domain_; }

private:
    ForkGuard fork_guard_;
    std::shared_ptr<Domain> domain_;
    std::span<std::byte> bytes_;
    verbs::MemoryRegion region_;
    bool owns_pages_ = false;
};

}  // namespace hawser::detail
