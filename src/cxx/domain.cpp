#include "cxx/domain.hpp"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <mutex>

#include "cxx/errors.hpp"

namespace hawser::cxx {
namespace {

// Guards every DeviceHold's mutable state, and the list of them. Held across fork, so that a child
// can use it.
std::mutex devices_mutex;

std::unique_lock<std::mutex> lock_devices() {
    [[maybe_unused]] static const int registered = ::pthread_atfork(
        [] { devices_mutex.lock(); }, [] { devices_mutex.unlock(); }, [] { devices_mutex.unlock(); });
    return std::unique_lock{devices_mutex};
}

// An id that does nothing but refer to a device. It belongs to no loop.
struct AnchorId {
    ~AnchorId() {
        if (fork_guard.may_destroy(id)) {
            rdma_destroy_id(id);
        }
        if (channel != nullptr) {
            rdma_destroy_event_channel(channel);
        }
    }

    ForkGuard fork_guard;
    rdma_event_channel* channel = nullptr;
    rdma_cm_id* id = nullptr;
};

constexpr uint32_t soft_iwarp_vendor = 0x626d74;

// Soft iWARP's provider takes a queue at mapping offset 576 KiB for a failure, and the kernel hands
// offsets out in order, so a process would stop at a few dozen QPs. This queue lies across that offset.
ibv_cq* cover_bad_offset(ibv_context* context) {
    constexpr int entries_in_a_mebibyte = 32768;
    return ibv_create_cq(context, entries_in_a_mebibyte, nullptr, nullptr, 0);
}

}  // namespace

// What this process knows of one device, for as long as anything uses it.
class DeviceHold : public std::enable_shared_from_this<DeviceHold> {
public:
    static Result<std::shared_ptr<DeviceHold>> of(ibv_context* context);

    ~DeviceHold() {
        if (fork_guard.may_destroy(cover)) {
            ibv_destroy_cq(cover);
        }
        const auto lock = lock_devices();
        for (DeviceHold** link = &first; *link != nullptr; link = &(*link)->next) {
            if (*link == this) {
                *link = next;
                break;
            }
        }
    }

    static inline DeviceHold* first = nullptr;
    DeviceHold* next = nullptr;
    ForkGuard fork_guard;
    ibv_context* context = nullptr;
    ibv_device_attr limits{};
    ibv_cq* cover = nullptr;
    std::weak_ptr<Domain> shared_domain;
    std::shared_ptr<void> anchor;
};

Result<std::shared_ptr<DeviceHold>> DeviceHold::of(ibv_context* context) {
    std::shared_ptr<DeviceHold> made;  // outlives the lock, which its destructor takes
    const auto lock = lock_devices();
    for (DeviceHold* hold = first; hold != nullptr; hold = hold->next) {
        if (hold->context == context && !hold->fork_guard.inherited()) {
            if (auto alive = hold->weak_from_this().lock()) {
                return alive;
            }
        }
    }
    made = std::make_shared<DeviceHold>();
    if (const int error = ibv_query_device(context, &made->limits); error != 0) {
        return Error{static_cast<std::errc>(error), Step::set_up};
    }
    if (made->limits.vendor_id == soft_iwarp_vendor) {
        made->cover = cover_bad_offset(context);
    }
    made->context = context;
    made->next = std::exchange(first, made.get());
    return made;
}

Domain::Domain(std::shared_ptr<DeviceHold> device) : device_(std::move(device)) {}

Domain::~Domain() {
    if (fork_guard_.may_destroy(pd_)) {
        ibv_dealloc_pd(pd_);
    }
}

Result<std::shared_ptr<Domain>> Domain::create_private(ibv_context* context) noexcept {
    return or_out_of_memory(Step::create_queues, [&]() -> Result<std::shared_ptr<Domain>> {
        auto domain = std::make_shared<Domain>(HAWSER_CHECK(DeviceHold::of(context)));
        domain->pd_ = ibv_alloc_pd(context);
        if (domain->pd_ == nullptr) {
            return call_error(errno, {Step::create_queues});
        }
        return domain;
    });
}

Result<std::shared_ptr<Domain>> Domain::shared(ibv_context* context) noexcept {
    return or_out_of_memory(Step::create_queues, [&]() -> Result<std::shared_ptr<Domain>> {
        const auto device = HAWSER_CHECK(DeviceHold::of(context));
        if (const auto lock = lock_devices(); auto existing = device->shared_domain.lock()) {
            return existing;
        }
        auto made = HAWSER_CHECK(create_private(context));
        const auto lock = lock_devices();
        if (auto made_meanwhile = device->shared_domain.lock()) {
            return made_meanwhile;
        }
        device->shared_domain = made;
        return made;
    });
}

const ibv_device_attr& Domain::limits() const {
    return device_->limits;
}

bool Domain::is_soft_iwarp() const {
    return limits().vendor_id == soft_iwarp_vendor;
}

void Domain::keep_open(std::shared_ptr<void> anchor) const {
    const auto lock = lock_devices();
    if (!device_->anchor) {
        device_->anchor = std::move(anchor);
    }
}

Result<> Domain::keep_open(const Address& local) const noexcept {
    if (const auto lock = lock_devices(); device_->anchor) {
        return {};
    }
    return or_out_of_memory(Step::set_up, [&]() -> Result<> {
        auto anchor = std::make_shared<AnchorId>();
        anchor->channel = rdma_create_event_channel();
        if (anchor->channel == nullptr ||
            rdma_create_id(anchor->channel, &anchor->id, nullptr, RDMA_PS_TCP) != 0) {
            return call_error(errno, {Step::set_up, local});
        }
        rdma_cm_id* id = anchor->id;
        // If the address has gone since, the device is still usable.
        if (rdma_bind_addr(id, const_cast<sockaddr*>(local.with_port(0).native())) == 0 &&
            id->verbs == context()) {
            keep_open(std::move(anchor));
        }
        return {};
    });
}

Result<std::unique_ptr<Registration>> Registration::borrow(std::shared_ptr<Domain> domain,
                                                           std::span<std::byte> bytes, int access) noexcept {
    if (bytes.empty()) {
        return make_error(std::errc::invalid_argument, {Step::register_memory},
                          "there are no bytes to register");
    }
    if (domain->inherited()) {
        return inherited_error(Step::register_memory);
    }
    return or_out_of_memory(Step::register_memory, [&]() -> Result<std::unique_ptr<Registration>> {
        auto made = std::make_unique<Registration>(std::move(domain), bytes);
        made->mr_ = ibv_reg_mr(made->domain_->pd(), bytes.data(), bytes.size(), access);
        if (made->mr_ == nullptr) {
            return registration_error(errno, bytes.size());
        }
        return made;
    });
}

Result<std::unique_ptr<Registration>> Registration::allocate(std::shared_ptr<Domain> domain, size_t size,
                                                             int access) noexcept {
    if (size == 0) {
        return borrow(std::move(domain), {}, access);
    }
    void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        return format_error(std::errc::not_enough_memory, {Step::register_memory}, "",
                            "%zu bytes could not be mapped", size);
    }
    // Older kernels would give the device's pages to a forked child and copies to this process.
    ::madvise(pages, size, MADV_DONTFORK);
    auto made = borrow(std::move(domain), {static_cast<std::byte*>(pages), size}, access);
    if (made) {
        (*made)->owns_pages_ = true;
    } else {
        ::munmap(pages, size);
    }
    return made;
}

Registration::~Registration() {
    if (fork_guard_.may_destroy(mr_)) {
        ibv_dereg_mr(mr_);
    }
    if (owns_pages_ && !fork_guard_.inherited()) {
        ::munmap(bytes_.data(), bytes_.size());
    }
}

}  // namespace hawser::cxx
