// Lists of rdma_addrinfo. Every part is a malloc() block of its own, because programs build and
// edit such lists themselves and then give them to rdma_freeaddrinfo.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

namespace hawser::cm {

struct FreeAddressInfo {
    void operator()(rdma_addrinfo* list) const;
};

using AddressInfo = std::unique_ptr<rdma_addrinfo, FreeAddressInfo>;

// These throw std::bad_alloc.
void prepend_entry(AddressInfo& list, const rdma_addrinfo& plain_fields);
void* duplicate(const void* bytes, size_t size);  // NULL if there are none
void set_source(rdma_addrinfo& entry, const void* address, size_t size);
void set_destination(rdma_addrinfo& entry, const void* address, size_t size);

}  // namespace hawser::cm
