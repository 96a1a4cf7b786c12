#include "librdmacm/cm/lookup/address_info.hpp"

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace hawser::cm {

void FreeAddressInfo::operator()(rdma_addrinfo* list) const {
    while (list != nullptr) {
        std::free(list->ai_src_addr);
        std::free(list->ai_dst_addr);
        std::free(list->ai_src_canonname);
        std::free(list->ai_dst_canonname);
        std::free(list->ai_route);
        std::free(list->ai_connect);
        std::free(std::exchange(list, list->ai_next));
    }
}

void* duplicate(const void* bytes, size_t size) {
    if (bytes == nullptr || size == 0) {
        return nullptr;
    }
    void* copy = std::malloc(size);
    if (copy == nullptr) {
        throw std::bad_alloc{};
    }
    return std::memcpy(copy, bytes, size);
}

void prepend_entry(AddressInfo& list, const rdma_addrinfo& plain_fields) {
    auto* entry = static_cast<rdma_addrinfo*>(duplicate(&plain_fields, sizeof plain_fields));
    entry->ai_next = list.release();
    list.reset(entry);
}

void set_source(rdma_addrinfo& entry, const void* address, size_t size) {
    entry.ai_src_addr = static_cast<sockaddr*>(duplicate(address, size));
    entry.ai_src_len = entry.ai_src_addr != nullptr ? static_cast<socklen_t>(size) : 0;
}

void set_destination(rdma_addrinfo& entry, const void* address, size_t size) {
    entry.ai_dst_addr = static_cast<sockaddr*>(duplicate(address, size));
    entry.ai_dst_len = entry.ai_dst_addr != nullptr ? static_cast<socklen_t>(size) : 0;
}

}  // namespace hawser::cm
