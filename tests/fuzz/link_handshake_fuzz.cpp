// A handshake that is accepted is within the limits, and survives encoding.
#include <cstdlib>

#include "libhawser/link/handshake.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace hawser::detail;
    for (const LinkKind kind : {LinkKind::stream, LinkKind::messages, LinkKind::blocks}) {
        Handshake read;
        if (vet_handshake(std::as_bytes(std::span{data, size}), kind, read) != Refusal::none) {
            continue;
        }
        Handshake again;
        if (uint64_t{2} * read.buffer_size * read.buffer_count > max_link_memory ||
            read.buffer_size < min_buffer_size || read.first_window > read.buffer_count ||
            vet_handshake(encode_handshake(read), kind, again) != Refusal::none ||
            encode_handshake(again) != encode_handshake(read)) {
            std::abort();
        }
    }
    return 0;
}
