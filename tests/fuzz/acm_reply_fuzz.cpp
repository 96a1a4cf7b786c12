#include <cstdlib>

#include "librdmacm/cm/lookup/acm_message.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const auto answer = hawser::cm::decode_acm_reply(std::as_bytes(std::span{data, size}), 0);
    if (answer) {
        const sa_family_t family = answer->source.sin6_family;
        if (answer->paths.empty() || answer->paths.size() > 8 ||
            (family != AF_UNSPEC && family != AF_INET && family != AF_INET6)) {
            abort();
        }
    }
    return 0;
}
