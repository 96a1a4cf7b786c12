#include "libhawser/memory/domain.hpp"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <mutex>

#include "common/verbs/domain_pool.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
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

// The kernel hands mapping offsets out in order, so a process would reach the bad one after a few dozen
// QPs. This queue lies across it.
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
        fork_guard.reset(cover);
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
    verbs::Traits traits;
    verbs::Owned<ibv_cq> cover;
    verbs::DomainPool<Domain> pool;  // has a lock of its own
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
    if (errno = ibv_query_device(context, &made->limits); errno != 0) {
        return call_error(verbs::creation_error(context).code, {Step::create_queues});
    }
    made->traits = verbs::Traits::of(*context, made->limits);
    if (made->traits.has_bad_mapping_offset) {
        made->cover.reset(cover_bad_offset(context));
    }
    made->context = context;
    made->next = std::exchange(first, made.get());
    return made;
}

Domain::Domain(std::shared_ptr<DeviceHold> device, verbs::Addressing addressing)
    : device_(std::move(device)), addressing_(addressing) {}

Domain::~Domain() {
    fork_guard_.reset(pd_);
}

Result<std::shared_ptr<Domain>> Domain::create(const std::shared_ptr<DeviceHold>& device,
                                               verbs::Addressing addressing) {
    auto domain = std::make_shared<Domain>(device, addressing);
    auto pd = verbs::create(ibv_alloc_pd, device->context);
    if (!pd) {
        return call_error(pd.error(), {Step::create_queues});
    }
    domain->pd_ = *std::move(pd);
    return domain;
}

Result<std::shared_ptr<Domain>> Domain::open(ibv_context* context, Kind kind) noexcept {
    return or_out_of_memory(Step::create_queues, [&]() -> Result<std::shared_ptr<Domain>> {
        const auto device = HAWSER_CHECK(DeviceHold::of(context));
        if (kind == Kind::own) {
            return create(device, verbs::Addressing::natural);
        }
        if (kind == Kind::pooled) {
            return device->pool.take(device->traits,
                                     [&] { return create(device, device->traits.pooled_addressing()); });
        }
        if (const auto lock = lock_devices(); auto existing = device->shared_domain.lock()) {
            return existing;
        }
        auto made = HAWSER_CHECK(create(device, verbs::Addressing::natural));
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

const verbs::Traits& Domain::traits() const {
    return device_->traits;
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
        auto region = verbs::MemoryRegion::create(made->domain_->pd(), bytes.data(), bytes.size(), access,
                                                  made->domain_->addressing());
        if (!region) {
            return registration_error(region.error(), bytes.size());
        }
        made->region_ = *std::move(region);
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
    fork_guard_.reset(region_.mr);
    if (owns_pages_ && !fork_guard_.inherited()) {
        ::munmap(bytes_.data(), bytes_.size());
    }
}

}  // namespace hawser::detail
