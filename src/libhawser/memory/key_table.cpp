#include "libhawser/memory/key_table.hpp"

namespace hawser::detail {
namespace {

// One count for the process, so that a key of one connection means nothing on another.
std::atomic<uint32_t> last_key{0};

}  // namespace

class KeyTable::Entry final : public Registration {
public:
    Entry(std::shared_ptr<KeyTable> table, std::span<std::byte> memory, Rights its_rights)
        : Registration(memory), rights(its_rights), table_(std::move(table)) {
        remote_.address = reinterpret_cast<uintptr_t>(memory.data());
        if ((rights & (remote_read | remote_write)) != 0) {
            do {
                remote_.key = ++last_key;
            } while (remote_.key == 0 || !table_->entries_.emplace(remote_.key, this).second);
        }
    }
    ~Entry() override { table_->entries_.erase(remote_.key); }

    const Rights rights;

private:
    std::shared_ptr<KeyTable> table_;
};

MemoryDomain::Made KeyTable::register_bytes(std::span<std::byte> bytes, Rights rights) {
    return std::make_unique<Entry>(std::static_pointer_cast<KeyTable>(shared_from_this()), bytes, rights);
}

std::byte* KeyTable::find(RemoteMemory where, size_t size, Rights right) const {
    const auto found = entries_.find(where.key);
    if (found == entries_.end() || (found->second->rights & right) == 0) {
        return nullptr;
    }
    const std::span<std::byte> bytes = found->second->bytes();
    const uint64_t offset = where.address - found->second->remote().address;  // wraps if it lies before
    return offset < bytes.size() && size <= bytes.size() - offset ? bytes.data() + offset : nullptr;
}

}  // namespace hawser::detail
