#include <netinet/in.h>

#include <algorithm>
#include <cstdint>

#include "fuzz/require.hpp"
#include "preload/config.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using hawser::preload::Config;
    const std::string text{reinterpret_cast<const char*>(data), size};
    const Config config = Config::parse(text);
    const size_t lines =
        1 + std::count(text.begin(), text.end(), '\n') + std::count(text.begin(), text.end(), '\r');
    require(config.rules().size() + config.complaints().size() <= lines);
    for (const Config::Complaint& complaint : config.complaints()) {
        require(complaint.line >= 1 && complaint.line <= lines);
        require(std::all_of(complaint.why.begin(), complaint.why.end(),
                            [](char c) { return c >= ' ' && c <= '~'; }));
    }
    for (const Config::Rule& rule : config.rules()) {
        const bool datagram = rule.type == SOCK_DGRAM || rule.protocol == IPPROTO_UDP;
        const bool stream = rule.type == SOCK_STREAM || rule.protocol == IPPROTO_TCP;
        require((datagram && stream) || config.selects(rule.program_prefix, rule.domain.value_or(AF_INET),
                                                       datagram ? SOCK_DGRAM : SOCK_STREAM, 0));
    }
    require(!config.selects("", AF_UNIX, SOCK_STREAM, 0));
    require(Config::parse("# comment\n" + text).rules().size() == config.rules().size());
    return 0;
}
