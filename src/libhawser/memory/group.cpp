#include "libhawser/memory/group.hpp"

#include <fcntl.h>

#include <algorithm>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "libhawser/access.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

Error memory_error(std::errc code, const char* cause, const char* fix = "") {
    return make_error(code, {Step::register_memory}, cause, fix);
}

bool is_removal(const Error& error) {
    return error == std::errc::no_such_device || error == std::errc::no_such_device_or_address;
}

}  // namespace

GroupMember::~GroupMember() {
    if (listed_) {
        group_->remove(bytes_);
    }
}

GroupState::Entry* GroupState::entry_of(const GroupMemory& memory) {
    const auto found = entries_.find(address_of(memory.bytes));
    return found != entries_.end() && found->second.memory.get() == &memory ? &found->second : nullptr;
}

Result<GroupState::SharedRegistration> GroupState::registration_of(const std::shared_ptr<GroupMemory>& memory,
                                                                   Domain& domain) {
    const auto look_up = [&] {
        const std::lock_guard lock{mutex_};
        Entry* entry = entry_of(*memory);
        return entry != nullptr && entry->registrations.contains(&domain) ? entry->registrations[&domain]
                                                                          : nullptr;
    };
    if (SharedRegistration known = look_up()) {
        return known;
    }
    const std::lock_guard one_at_a_time{registering_};
    if (SharedRegistration known = look_up()) {
        return known;
    }
    struct Holder {
        std::shared_ptr<GroupMemory> memory;
        std::unique_ptr<Registration> registration;
    };
    // The kernel allows windows only on memory that can be written. Trusted peers get the key where they
    // can't have one.
    const RemoteAccess access = memory->writable ? RemoteAccess::read_write : RemoteAccess::read;
    const bool keyed = trusts_peers_ && !(memory->writable && domain.has_window_for(memory->bytes.size()));
    const Rights rights =
        (memory->writable ? domain.rights_to_expose(access, 1) : 0) | (keyed ? rights_for(access) : 0);
    auto holder = std::make_shared<Holder>();
    holder->memory = memory;
    holder->registration =
        HAWSER_CHECK(memory->dmabuf ? domain.register_dmabuf(memory->dmabuf.get(), memory->dmabuf_offset,
                                                             memory->bytes, rights)
                                    : domain.borrow(memory->bytes, rights));
    SharedRegistration made{holder, holder->registration.get()};
    const std::lock_guard lock{mutex_};
    if (Entry* entry = entry_of(*memory); entry != nullptr && known_domain(domain)) {
        entry->registrations[&domain] = made;
    }
    return made;
}

Result<SharedRegion> GroupState::add(const std::shared_ptr<GroupMemory>& memory) {
    const std::span<std::byte> bytes = memory->bytes;
    if (fork_guard_.inherited()) {
        return inherited_error(Step::register_memory);
    }
    if (bytes.empty()) {
        return memory_error(std::errc::invalid_argument, "there are no bytes to register");
    }
    auto member = std::make_unique<GroupMember>(shared_from_this(), bytes);
    std::unique_lock lock{mutex_};
    if (auto after = entries_.lower_bound(address_of(bytes) + bytes.size()); after != entries_.begin()) {
        if (const auto& [start, before] = *--after; start + before.memory->bytes.size() > address_of(bytes)) {
            return memory_error(std::errc::file_exists, "the group has some of that memory already");
        }
    }
    const auto domains = memory->registered_at_first_use ? decltype(domains_){} : domains_;
    entries_.emplace(address_of(bytes), Entry{memory});
    member->listed_ = true;
    lock.unlock();
    for (const std::shared_ptr<Domain>& domain : domains) {
        if (const auto made = registration_of(memory, *domain); !made && is_removal(made.error())) {
            forget(domain.get());
        } else if (!made) {
            return made.error();
        }
    }
    return Access::make<SharedRegion>(std::move(member));
}

// The memory is deregistered after the lock has been given back.
void GroupState::remove(std::span<std::byte> bytes) noexcept {
    if (!fork_guard_.inherited()) {
        decltype(entries_)::node_type removed;
        const std::lock_guard lock{mutex_};
        removed = entries_.extract(address_of(bytes));
    }
}

Result<std::shared_ptr<Domain>> GroupState::join(ibv_context* device, const Address& local) {
    if (fork_guard_.inherited()) {
        return inherited_error(Step::register_memory);
    }
    std::unique_lock lock{mutex_};
    auto place = std::ranges::find(domains_, device, &Domain::context);
    decltype(domains_) earlier;
    if (place == domains_.end()) {
        earlier = domains_;
        std::shared_ptr<Domain> opened = HAWSER_CHECK(
            Domain::open(device, trusts_peers_ ? Domain::Kind::trusting : Domain::Kind::windowed));
        if (!opened) {
            HAWSER_LOG(info,
                       "a link registers its group's memory for itself, since %s has no memory windows and "
                       "the group doesn't trust its peers",
                       ibv_get_device_name(device->device));
            return opened;
        }
        HAWSER_CHECK(opened->keep_open(local));
        place = domains_.insert(place, std::move(opened));
    }
    std::shared_ptr<Domain> domain = *place;
    std::vector<std::shared_ptr<GroupMemory>> wanted;
    for (const auto& [address, entry] : entries_) {
        if (!entry.memory->registered_at_first_use && !entry.registrations.contains(domain.get())) {
            wanted.push_back(entry.memory);
        }
    }
    lock.unlock();
    // A card that was reset comes back as a new device, and no link may have been there to hear it go.
    for (const std::shared_ptr<Domain>& known : earlier) {
        if (verbs::is_detached(known->context())) {
            forget(known.get());
        }
    }
    for (const std::shared_ptr<GroupMemory>& memory : wanted) {
        // A device that takes no dma-buf says so when that is used.
        if (const auto made = registration_of(memory, *domain);
            !made && made.error() != std::errc::operation_not_supported) {
            return made.error();
        }
    }
    return domain;
}

std::shared_ptr<Domain> GroupState::known_domain(const MemoryDomain& domain) const {
    const auto found =
        std::ranges::find_if(domains_, [&](const auto& known) { return known.get() == &domain; });
    return found != domains_.end() ? *found : nullptr;
}

bool GroupState::has(const MemoryDomain& domain) const {
    const std::lock_guard lock{mutex_};
    return known_domain(domain) != nullptr;
}

void GroupState::forget(const MemoryDomain* domain) noexcept {
    if (fork_guard_.inherited()) {
        return;
    }
    const auto matches = [&](const MemoryDomain* known) { return domain == nullptr || known == domain; };
    const std::lock_guard lock{mutex_};
    for (auto& [address, entry] : entries_) {
        std::erase_if(entry.registrations, [&](const auto& known) { return matches(known.first); });
    }
    std::erase_if(domains_, [&](const auto& known) { return matches(known.get()); });
}

void GroupState::forget_device(const ibv_context* device) noexcept {
    std::unique_lock lock{mutex_};
    if (const auto found = std::ranges::find(domains_, device, &Domain::context); found != domains_.end()) {
        const Domain* domain = found->get();
        lock.unlock();
        forget(domain);
    }
}

Result<GroupState::Found> GroupState::find(std::span<std::byte> bytes, bool to_write,
                                           const MemoryDomain& domain) {
    std::unique_lock lock{mutex_};
    const auto after = entries_.upper_bound(address_of(bytes));
    if (after == entries_.begin() || !covers(std::prev(after)->second.memory->bytes, bytes)) {
        return Found{};
    }
    Found found{std::prev(after)->second.memory, nullptr};
    const std::shared_ptr<Domain> shared = known_domain(domain);
    lock.unlock();
    if (to_write && !found.memory->writable) {
        return memory_error(std::errc::permission_denied, "that memory was added to its group as read-only");
    }
    if (shared) {
        found.registration = HAWSER_CHECK(registration_of(found.memory, *shared));
    } else if (found.memory->dmabuf && !domain.forwards()) {
        return memory_error(
            std::errc::operation_not_supported,
            "a dma-buf can be used only by an RDMA link that shares its group's registrations",
            "use RDMA; on a device without memory windows, also make the group with Trust::peers");
    }
    return found;
}

}  // namespace hawser::detail

namespace hawser {
namespace {

// `describe` fills in a GroupMemory.
template <class Describe>
Result<SharedRegion> add_memory(detail::GroupState& group, Describe describe) noexcept {
    return detail::or_out_of_memory(Step::register_memory, [&]() -> Result<SharedRegion> {
        auto memory = std::make_shared<detail::GroupMemory>();
        if (const base::Status described = describe(*memory); !described) {
            return detail::make_error(
                static_cast<std::errc>(described.error()), {Step::register_memory},
                "the memory can't be added to its group: " + base::errno_text(described.error()));
        }
        return group.add(memory);
    });
}

}  // namespace

SharedRegion::SharedRegion() noexcept = default;
SharedRegion::SharedRegion(std::unique_ptr<detail::GroupMember> member) noexcept
    : state_(std::move(member)) {}
SharedRegion::SharedRegion(SharedRegion&& other) noexcept = default;
SharedRegion& SharedRegion::operator=(SharedRegion&& other) noexcept = default;
SharedRegion::~SharedRegion() = default;

std::span<std::byte> SharedRegion::bytes() const noexcept {
    return state_ ? state_->bytes() : std::span<std::byte>{};
}

MemoryGroup::MemoryGroup(Trust trust) : state_(std::make_shared<detail::GroupState>(trust == Trust::peers)) {}
MemoryGroup::MemoryGroup(const MemoryGroup& other) noexcept = default;
MemoryGroup& MemoryGroup::operator=(const MemoryGroup& other) noexcept = default;
MemoryGroup::~MemoryGroup() = default;

Result<SharedRegion> MemoryGroup::allocate(std::size_t size) const noexcept {
    return add_memory(*state_, [&](detail::GroupMemory& memory) -> base::Status {
        memory.pages = size != 0 ? HAWSER_TRY(verbs::Pages::map(size)) : verbs::Pages{};
        memory.bytes = std::as_writable_bytes(memory.pages.bytes());
        return {};
    });
}

Result<SharedRegion> MemoryGroup::add(std::span<std::byte> bytes) const noexcept {
    return add_memory(*state_,
                      [&](detail::GroupMemory& memory) { return memory.bytes = bytes, base::Status{}; });
}

Result<SharedRegion> MemoryGroup::add_read_only(Bytes bytes) const noexcept {
    return add_memory(*state_, [&](detail::GroupMemory& memory) {
        memory.bytes = {const_cast<std::byte*>(bytes.data()), bytes.size()};
        memory.writable = false;
        return base::Status{};
    });
}

// Addresses that nothing else can have stand for it. The kernel wants them at the same place in a page as the
// offset.
Result<SharedRegion> MemoryGroup::add_dmabuf(int fd, std::uint64_t offset, std::size_t size) const noexcept {
    return add_memory(*state_, [&](detail::GroupMemory& memory) -> base::Status {
        const auto into_page = static_cast<size_t>(offset % verbs::page_size());
        memory.dmabuf = HAWSER_TRY(base::Fd::adopt(::fcntl(fd, F_DUPFD_CLOEXEC, 0)));
        memory.dmabuf_offset = offset;
        if (size == 0 || size > SIZE_MAX - into_page) {
            return base::Errno{EINVAL};
        }
        memory.pages = HAWSER_TRY(verbs::Pages::map(into_page + size, PROT_NONE));
        memory.bytes = std::as_writable_bytes(memory.pages.bytes()).subspan(into_page);
        return {};
    });
}

}  // namespace hawser
