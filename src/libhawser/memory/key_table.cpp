#include "libhawser/memory/key_table.hpp"

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

// One count for the process, so that a key of one connection means nothing on another.
std::atomic<uint32_t> last_key{0};

// It is just one more entry in the table.
class KeyWindow final : public MemoryWindow {
public:
    explicit KeyWindow(std::unique_ptr<Registration> entry) : entry_(std::move(entry)) {
        remote_ = entry_->remote();
    }

    [[nodiscard]] bool needs_binding() const override { return false; }
    void close() noexcept override { entry_.reset(); }

private:
    std::unique_ptr<Registration> entry_;
};

}  // namespace

class KeyTable::Entry final : public Registration {
public:
    Entry(std::shared_ptr<KeyTable> table, std::span<std::byte> memory, Rights rights)
        : Registration(memory, rights), table_(std::move(table)) {
        remote_.address = reinterpret_cast<uintptr_t>(memory.data());
        if ((rights & (remote_read | remote_write)) != 0) {
            do {
                remote_.key = ++last_key;
            } while (remote_.key == 0 || !table_->entries_.emplace(remote_.key, this).second);
        }
    }
    ~Entry() override { table_->entries_.erase(remote_.key); }

private:
    std::shared_ptr<KeyTable> table_;
};

MemoryDomain::Made KeyTable::register_bytes(std::span<std::byte> bytes, Rights rights) {
    return std::make_unique<Entry>(std::static_pointer_cast<KeyTable>(shared_from_this()), bytes, rights);
}

Result<std::unique_ptr<MemoryWindow>> KeyTable::open_window(std::shared_ptr<const Registration> /*base*/,
                                                            std::span<std::byte> bytes, Rights rights) {
    return std::make_unique<KeyWindow>(HAWSER_CHECK(borrow(bytes, rights)));
}

std::byte* KeyTable::find(RemoteMemory where, size_t size, Rights right) const {
    const auto found = entries_.find(where.key);
    if (found == entries_.end() || !found->second->allows(right)) {
        return nullptr;
    }
    const std::span<std::byte> bytes = found->second->bytes();
    const uint64_t offset = where.address - found->second->remote().address;  // wraps if it lies before
    return offset < bytes.size() && size <= bytes.size() - offset ? bytes.data() + offset : nullptr;
}

}  // namespace hawser::detail
