#include "libhawser/link/link_memory.hpp"

#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

// The block begins with the control slots, then the beacon.
constexpr size_t control_area_size = 4096;
constexpr unsigned control_slots = reserved_receives;
constexpr size_t beacon_offset = control_slots * LinkMemory::control_frame_size;

}  // namespace

void BufferPool::start(const Registration& memory, size_t offset, size_t buffer_size, unsigned count) {
    domain_ = memory.domain();
    buffer_size_ = buffer_size;
    first_count_ = count;
    free_.reserve(count);
    add(memory, offset, count, false);
}

void BufferPool::add(const Registration& memory, size_t offset, unsigned count, bool extra) {
    while (count-- > 0) {
        give({memory.bytes().data() + offset + count * buffer_size_, memory.mr()->lkey, extra});
    }
}

Buffer BufferPool::take() {
    std::vector<Buffer>& from = free_.empty() ? free_extra_ : free_;
    const Buffer buffer = from.back();
    from.pop_back();
    return buffer;
}

bool BufferPool::grow_to(unsigned total) noexcept {
    if (total <= count()) {
        return true;
    }
    if (Clock::now() < next_try_) {
        return false;
    }
    const unsigned more = total - count();
    const Result<> outcome = or_out_of_memory(Step::register_memory, [&]() -> Result<> {
        free_extra_.reserve(extra_count_ + more);
        slabs_.push_back(
            HAWSER_CHECK(Registration::allocate(domain_, more * buffer_size_, IBV_ACCESS_LOCAL_WRITE)));
        return {};
    });
    if (!outcome) {
        next_try_ = Clock::now() + std::chrono::seconds{1};
        return false;
    }
    add(*slabs_.back(), 0, more, true);
    extra_count_ += more;
    return true;
}

size_t BufferPool::extra_pinned_bytes() const {
    size_t bytes = 0;
    for (const auto& slab : slabs_) {
        bytes += slab->pinned_bytes();
    }
    return bytes;
}

void BufferPool::trim() {
    if (free_extra_.size() == extra_count_) {
        free_extra_ = std::vector<Buffer>{};
        slabs_.clear();
        extra_count_ = 0;
    }
}

Result<std::shared_ptr<LinkMemory>> LinkMemory::create(const std::shared_ptr<Domain>& domain,
                                                       const LinkSettings& settings) {
    const unsigned receive_count = reserved_receives + settings.first_window();
    const unsigned send_count = settings.first_send_buffers();
    const size_t sends_offset = control_area_size + receive_count * settings.buffer_size;
    const size_t size = sends_offset + send_count * settings.buffer_size;

    // The beacon also takes what our own probes read.
    const int beacon_access = IBV_ACCESS_REMOTE_READ | domain->traits().read_target_access;

    auto memory = std::make_shared<LinkMemory>();
    memory->block_ = HAWSER_CHECK(Registration::allocate(domain, size, IBV_ACCESS_LOCAL_WRITE));
    memory->beacon_ = HAWSER_CHECK(
        Registration::borrow(domain, memory->block_->bytes().subspan(beacon_offset, 1), beacon_access));
    memory->receives.start(*memory->block_, control_area_size, settings.buffer_size, receive_count);
    memory->sends.start(*memory->block_, sends_offset, settings.buffer_size, send_count);
    return memory;
}

Buffer LinkMemory::next_control_slot() {
    next_slot_ = (next_slot_ + 1) % control_slots;
    return {block_->bytes().data() + next_slot_ * control_frame_size, block_->mr()->lkey};
}

ibv_sge LinkMemory::probe_sink() const {
    return {beacon().address, 1, beacon_->mr()->lkey};
}

// The kernel counts the beacon's page again.
size_t LinkMemory::pinned_bytes() const {
    return block_->pinned_bytes() + beacon_->pinned_bytes() + receives.extra_pinned_bytes() +
           sends.extra_pinned_bytes();
}

}  // namespace hawser::detail
