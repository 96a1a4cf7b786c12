// Buffers that one side maps, for the other to write into directly.
#include <algorithm>

#include "librdmacm/rsocket/stream/data_path.hpp"

namespace hawser::rsocket {

base::Result<uint64_t> DataPath::map(void* buffer, size_t length, bool for_peer, uint64_t offset) {
    // Writes are copied to the send ring, so a buffer that is only their source needs no key.
    Mapping mapping{buffer, length, offset, std::nullopt, {}, !for_peer};
    if (for_peer) {
        std::vector<bool> taken(protocol_.peer_iomap_entries());
        for (const Mapping& other : mappings_) {
            if (other.index) {
                taken[*other.index] = true;
            }
        }
        const auto free = std::find(taken.begin(), taken.end(), false);
        if (free == taken.end()) {
            return base::Errno{ENOMEM};
        }
        mapping.index = static_cast<uint32_t>(free - taken.begin());
        mapping.registration = HAWSER_TRY(qp_->expose(buffer, length));
    }
    mappings_.push_back(std::move(mapping));
    if (for_peer) {
        push();
        ++unannounced_;
        announce_mappings();
    }
    return offset;
}

base::Status DataPath::unmap(const void* buffer, size_t length) {
    const auto found = std::find_if(mappings_.begin(), mappings_.end(), [&](const Mapping& mapping) {
        return mapping.buffer == buffer && mapping.length == length;
    });
    if (found == mappings_.end()) {
        return base::Errno{EINVAL};
    }
    unannounced_ -= found->announced ? 0 : 1;
    mappings_.erase(found);
    return {};
}

// No data is taken until these are out, so the peer knows of a buffer before it is told to use it.
void DataPath::announce_mappings() {
    for (Mapping& mapping : mappings_) {
        if (mapping.announced) {
            continue;
        }
        if (const uint32_t to_end = sizes_.send_buffer - send_offset_;
            to_end < sizeof(IomapEntry) && ring_room() == to_end) {
            send_offset_ = 0;
            send_mark_ += to_end;
        }
        if (ended_ || !protocol_.sending.has_credit() || ring_room() < sizeof(IomapEntry)) {
            return;
        }
        const IomapEntry entry = protocol_.in_peer_order(
            IomapEntry{mapping.offset,
                       {mapping.registration.address_of(mapping.buffer), mapping.registration.mr->rkey,
                        static_cast<uint32_t>(mapping.length)}});
        std::memcpy(send_ring_ + send_offset_, &entry, sizeof entry);
        held_ = sizeof entry;
        protocol_.sending.use_credit();
        post_staged(protocol_.peer_iomap_entry(*mapping.index), StreamMessage{Opcode::iomap, *mapping.index});
        mapping.announced = true;
        --unannounced_;
    }
}

void DataPath::write_mapped(IovecCursor& data, RemoteBuffer target) {
    target.length =
        static_cast<uint32_t>(std::min<size_t>({data.left(), target.length, ring_room(), largest_piece}));
    stage(data, target.length);
    post_staged(target, std::nullopt);
}

}  // namespace hawser::rsocket
