// An RDMA device, with a protection domain on it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <hawser/memory.hpp>

struct ibv_context;
struct ibv_pd;

namespace hawser {

namespace detail {
class Domain;
}

// Its Memory works with every connection of this process on the same device, except those that
// asked for a private domain. Devices and Memory may be used from any thread.
class HAWSER_API Device {
public:
    static Result<std::vector<Device>> all() noexcept;
    static Result<Device> open(std::string_view name) noexcept;

    Device(Device&& other) noexcept;
    Device& operator=(Device&& other) noexcept;
    ~Device();

    [[nodiscard]] std::string_view name() const noexcept;
    [[nodiscard]] bool is_iwarp() const noexcept;

    // New zeroed pages, owned by the Memory.
    [[nodiscard]] Result<Memory> allocate(std::size_t size,
                                          RemoteAccess access = RemoteAccess::none) const noexcept;

    // The caller's bytes, which must outlive the Memory.
    [[nodiscard]] Result<Memory> register_memory(std::span<std::byte> bytes,
                                                 RemoteAccess access = RemoteAccess::none) const noexcept;

    // Hawser never reads this context's asynchronous events: they are the program's.
    [[nodiscard]] ibv_context* native_context() const noexcept;
    [[nodiscard]] ibv_pd* native_pd() const noexcept;

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit Device(std::shared_ptr<detail::Domain> domain) noexcept;

    std::shared_ptr<detail::Domain> state_;
};

}  // namespace hawser
