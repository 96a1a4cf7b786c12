// A protection domain, and memory registered in it. Both may be used from any thread.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <span>

#include <hawser/result.hpp>

#include "cxx/fork_guard.hpp"

namespace hawser::cxx {

class DeviceHold;

class Domain {
public:
    // The one that this process shares on a device, for as long as anything uses it.
    static Result<std::shared_ptr<Domain>> shared(ibv_context* context) noexcept;
    static Result<std::shared_ptr<Domain>> create_private(ibv_context* context) noexcept;

    explicit Domain(std::shared_ptr<DeviceHold> device);
    ~Domain();
    Domain(const Domain&) = delete;
    Domain& operator=(const Domain&) = delete;

    [[nodiscard]] ibv_pd* pd() const { return pd_; }
    [[nodiscard]] ibv_context* context() const { return pd_->context; }
    [[nodiscard]] bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }
    [[nodiscard]] bool is_soft_iwarp() const;
    [[nodiscard]] const ibv_device_attr& limits() const;
    [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }
    [[nodiscard]] const std::shared_ptr<DeviceHold>& device() const { return device_; }

    // librdmacm may close an unplugged device that no id or device list refers to. What can outlive
    // its connection calls one of these first: with such an id or list, or with an address of the device.
    void keep_open(std::shared_ptr<void> anchor) const;
    Result<> keep_open(const Address& local) const noexcept;

private:
    ForkGuard fork_guard_;
    std::shared_ptr<DeviceHold> device_;
    ibv_pd* pd_ = nullptr;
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
    [[nodiscard]] ibv_mr* mr() const { return mr_; }
    [[nodiscard]] const std::shared_ptr<Domain>& domain() const { return domain_; }

private:
    ForkGuard fork_guard_;
    std::shared_ptr<Domain> domain_;
    std::span<std::byte> bytes_;
    ibv_mr* mr_ = nullptr;
    bool owns_pages_ = false;
};

}  // namespace hawser::cxx
