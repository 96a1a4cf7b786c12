#include "preload/config.hpp"

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "common/base/text.hpp"
#include "common/base/text_file.hpp"

namespace hawser::preload {
namespace {

using Spellings = std::initializer_list<std::pair<std::string_view, int>>;

constexpr size_t longest_quote = 40;

std::vector<std::string> words_of(std::string_view line) {
    std::vector<std::string> words;
    while (!line.empty() && line.front() != '#') {
        words.emplace_back(line.substr(0, line.find(' ')));
        line = base::without_outer_spaces(line.substr(words.back().size()));
    }
    return words;
}

// False if the word is not known. A star leaves the field empty.
bool read_field(std::string word, std::initializer_list<std::string_view> prefixes, Spellings spellings,
                std::optional<int>& field) {
    for (char& letter : word) {
        letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
    }
    for (const auto& [spelling, value] : spellings) {
        for (const std::string_view prefix : prefixes) {
            if (word == spelling || word == std::string{prefix}.append(spelling)) {
                field = value;
            }
        }
    }
    return field || word == "*";
}

std::string unknown_word(std::string_view word, const char* choices) {
    return "\"" + base::printable(word.substr(0, longest_quote)) + "\" is not " + choices + " or *";
}

}  // namespace

Config Config::parse(std::string_view text) {
    Config config;
    const base::TextLines split = base::split_lines(text);
    if (split.bad_line != 0) {
        config.complaints_.push_back({split.bad_line, split.fault});
    }
    for (size_t index = 0; index < split.lines.size(); ++index) {
        config.add_line(index + 1, split.lines[index]);
    }
    return config;
}

Config Config::unreadable() {
    Config config;
    config.complaints_.push_back({1, "it can't be read"});
    return config;
}

void Config::add_line(size_t number, std::string_view line) {
    const std::vector<std::string> words = words_of(line);
    if (words.empty()) {
        return;
    }
    Rule rule{words[0] == "*" ? "" : words[0]};
    if (words.size() != 4) {
        complaints_.push_back({number, "expected four words: program domain type protocol"});
    } else if (!read_field(words[1], {"AF_", "PF_"}, {{"INET", AF_INET}, {"INET6", AF_INET6}, {"IB", AF_IB}},
                           rule.domain)) {
        complaints_.push_back({number, unknown_word(words[1], "INET, INET6, IB")});
    } else if (!read_field(words[2], {"SOCK_"}, {{"STREAM", SOCK_STREAM}, {"DGRAM", SOCK_DGRAM}},
                           rule.type)) {
        complaints_.push_back({number, unknown_word(words[2], "STREAM, DGRAM")});
    } else if (!read_field(words[3], {"IPPROTO_"}, {{"TCP", IPPROTO_TCP}, {"UDP", IPPROTO_UDP}},
                           rule.protocol)) {
        complaints_.push_back({number, unknown_word(words[3], "TCP, UDP")});
    } else {
        rules_.push_back(std::move(rule));
    }
}

bool Config::selects(std::string_view program, int domain, int type, int protocol) const {
    const bool stream = type == SOCK_STREAM;
    const int usual_protocol = stream ? IPPROTO_TCP : IPPROTO_UDP;
    if ((domain != AF_INET && domain != AF_INET6 && domain != AF_IB) || (!stream && type != SOCK_DGRAM) ||
        (protocol != 0 && protocol != usual_protocol)) {
        return false;
    }
    if (rules_.empty()) {
        return stream && complaints_.empty();
    }
    return std::any_of(rules_.begin(), rules_.end(), [&](const Rule& rule) {
        return program.starts_with(rule.program_prefix) && rule.domain.value_or(domain) == domain &&
               rule.type.value_or(type) == type && rule.protocol.value_or(usual_protocol) == usual_protocol &&
               (stream || rule.type || rule.protocol);
    });
}

}  // namespace hawser::preload
