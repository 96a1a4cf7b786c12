// Pieces of the sentences.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace hawser::diagnose {

std::string host_text(const sockaddr* address);
uint16_t port_number(const sockaddr* address);

// "512 bytes", "64 KiB", "1.5 MiB".
std::string size_text(uint64_t bytes);

// Quoted if need be, so that a name is one harmless word in a suggested command.
std::string shell_word(std::string_view name);

}  // namespace hawser::diagnose
