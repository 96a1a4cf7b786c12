#include "librdmacm/rsocket/defaults.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "common/base/fd.hpp"
#include "common/base/threads/first_use.hpp"
#include "common/base/log.hpp"
#include "common/base/whole_number.hpp"
#include "librdmacm/rsocket/stream/stream_wire.hpp"

namespace hawser::rsocket {
namespace {

constexpr const char* config_folder = "/etc/rdma/rsocket/";

std::optional<std::string> read_start_of(const std::string& path) {
    const base::Fd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    std::array<char, 128> text{};
    const ssize_t length = file ? ::read(file.get(), text.data(), text.size()) : -1;
    if (length < 0) {
        return std::nullopt;
    }
    return std::string{text.data(), static_cast<size_t>(length)};
}

}  // namespace

void Sizes::normalise() {
    receive_buffer = std::clamp(receive_buffer, min_buffer, max_buffer) & ~1U;  // it has two halves
    send_buffer = std::clamp(send_buffer, min_buffer, max_buffer);
    send_queue = std::min(send_queue, max_queue);
    receive_queue = std::min(receive_queue, max_queue);
    inline_bytes = std::min(inline_bytes, max_queue);
    iomap_entries = round_iomap_entries(iomap_entries);
}

Sizes Sizes::at_most_usual() const {
    Sizes less = *this;
    for (const auto size :
         {&Sizes::receive_buffer, &Sizes::send_buffer, &Sizes::send_queue, &Sizes::receive_queue}) {
        less.*size = std::min(less.*size, Sizes{}.*size);
    }
    return less;
}

std::optional<uint32_t> parse_setting(std::string_view text) {
    constexpr std::string_view space = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
    return base::whole_number<uint32_t>(text.substr(0, text.find_first_of(space)));
}

Defaults Defaults::parse(const Reader& read) {
    const auto load = [&](const char* name, uint32_t& setting) {
        const std::optional<std::string> text = read(name);
        if (const std::optional<uint32_t> value = text ? parse_setting(*text) : std::nullopt) {
            setting = *value;
        } else if (text) {
            HAWSER_LOG(error, "%s%s holds no decimal number; using %u", config_folder, name, setting);
        }
    };
    Defaults config;
    auto spin = static_cast<uint32_t>(config.polling_time.count());
    load("mem_default", config.sizes.receive_buffer);
    load("wmem_default", config.sizes.send_buffer);
    load("sqsize_default", config.sizes.send_queue);
    load("rqsize_default", config.sizes.receive_queue);
    load("inline_default", config.sizes.inline_bytes);
    load("iomap_size", config.sizes.iomap_entries);
    load("polling_time", spin);
    config.sizes.normalise();
    config.polling_time = std::chrono::microseconds{spin};
    return config;
}

const Defaults& Defaults::get() {
    return base::at_first_use([] {
        return new Defaults{
            parse([](const char* name) { return read_start_of(std::string{config_folder} + name); })};
    });
}

int tcp_setting(const char* name, int otherwise) {
    const std::optional<std::string> text = read_start_of(std::string{"/proc/sys/net/ipv4/"} + name);
    const uint32_t value = text ? parse_setting(*text).value_or(0) : 0;
    return value > 0 && value <= INT_MAX ? static_cast<int>(value) : otherwise;
}

}  // namespace hawser::rsocket
