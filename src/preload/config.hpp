// The text of preload_config: which programs' sockets may use RDMA. Does no I/O.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hawser::preload {

class Config {
public:
    // An empty field matches anything.
    struct Rule {
        std::string program_prefix;
        std::optional<int> domain;
        std::optional<int> type;
        std::optional<int> protocol;
    };

    struct Complaint {
        size_t line;
        std::string why;
    };

    // A text with no rule selects every stream socket, unless it has lines that can't be understood.
    static Config parse(std::string_view text);
    static Config unreadable();

    // Datagram rsockets can't talk to plain UDP, so they need a rule that says DGRAM or UDP.
    [[nodiscard]] bool selects(std::string_view program, int domain, int type, int protocol) const;

    [[nodiscard]] const std::vector<Rule>& rules() const { return rules_; }
    [[nodiscard]] const std::vector<Complaint>& complaints() const { return complaints_; }

private:
    void add_line(size_t number, std::string_view line);

    std::vector<Rule> rules_;
    std::vector<Complaint> complaints_;
};

}  // namespace hawser::preload
