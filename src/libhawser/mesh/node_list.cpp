#include "libhawser/mesh/node_list.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/fd.hpp"
#include "common/base/text.hpp"
#include "libhawser/address/host_port.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

constexpr size_t largest_node_file = size_t{1} << 20;

// Besides ASCII's: a no-break space, a zero-width space, and the BOM, which joined files have mid-way.
constexpr std::string_view blanks[] = {" ", "\t", "\f", "\v", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};

std::string_view without_blanks(std::string_view text) {
    for (size_t before = 0; before != text.size();) {
        before = text.size();
        for (const std::string_view blank : blanks) {
            text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
            text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
        }
    }
    return text;
}

std::string address_on(std::string_view line) {
    line = without_blanks(line.substr(0, line.find('#')));
    const size_t colon = line.rfind(':');
    if (colon == std::string_view::npos) {
        return std::string{line};
    }
    std::string address{without_blanks(line.substr(0, colon))};
    return address.append(":").append(without_blanks(line.substr(colon + 1)));
}

// Windows' tools write UTF-16, with a BOM. Anything outside ASCII is a blank, a comment or a fault.
std::string from_utf16(std::string_view text, bool big_endian) {
    std::string narrow;
    for (; text.size() >= 2; text.remove_prefix(2)) {
        const unsigned unit = static_cast<uint8_t>(text[big_endian ? 0 : 1]) * 256U +
                              static_cast<uint8_t>(text[big_endian ? 1 : 0]);
        const bool blank = unit == 0xa0 || unit == 0x200b || unit == 0xfeff;
        narrow += unit < 0x80 ? static_cast<char>(unit) : blank ? ' ' : '?';
    }
    return narrow.append(text.size(), '?');
}

// Errors say "`source``unit` N: what is wrong".
class ListBuilder {
public:
    ListBuilder(std::string source, const char* unit) : source_(std::move(source)), unit_(unit) {}

    Result<> add(std::string_view address, size_t place) {
        const Result<HostPort> parsed = parse_target(address);
        if (!parsed) {
            return parsed.error() == std::errc::invalid_argument
                       ? fault(place, std::string{parsed.error().cause()}, parsed.error().fix())
                       : parsed.error();
        }
        std::string name = parsed->numeric.to_string();
        if (name.empty()) {
            for (const char c : parsed->host) {
                name += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
            }
            name += ":" + std::to_string(*parsed->port);
        }
        if (parsed->numeric.is_wildcard()) {
            return fault(place, name + " is a wildcard", "give the address at which the others reach it");
        }
        if (const auto twin = std::find(nodes_.begin(), nodes_.end(), name); twin != nodes_.end()) {
            return fault(place,
                         name + " repeats " + unit_ + " " + std::to_string(places_[twin - nodes_.begin()]),
                         "give each node its own address or port");
        }
        if (nodes_.size() == most_nodes) {
            return fault(place, "a mesh has at most 1024 nodes", {});
        }
        nodes_.push_back(std::move(name));
        places_.push_back(place);
        return {};
    }

    Result<NodeList> finish() {
        if (nodes_.empty()) {
            return format_error(std::errc::invalid_argument, {Step::parse_address}, "list each as name:port",
                                "%sthere are no nodes", source_.c_str());
        }
        return std::move(nodes_);
    }

private:
    Error fault(size_t place, const std::string& what, std::string_view fix) const {
        return format_error(std::errc::invalid_argument, {Step::parse_address}, fix, "%s%s %zu: %s",
                            source_.c_str(), unit_, place, what.c_str());
    }

    std::string source_;
    const char* unit_;
    NodeList nodes_;
    std::vector<size_t> places_;
};

Result<NodeList> parse_node_text(std::string_view text, const std::string& source) {
    if (text.size() > largest_node_file) {
        return format_error(std::errc::file_too_large, {Step::parse_address}, {},
                            "%sa list of nodes is at most 1 MiB", source.c_str());
    }
    std::string narrow;
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        narrow = from_utf16(text, text[0] == '\xfe');
        text = narrow;
    }
    ListBuilder list{source, "line"};
    for (size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
        text.remove_prefix(line.size());
        text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
        if (const std::string address = address_on(line); !address.empty()) {
            HAWSER_CHECK(list.add(address, number));
        }
    }
    return list.finish();
}

base::Result<std::string> start_of_file(const std::string& path) {
    if (path.find('\0') != std::string::npos) {
        return base::Errno{EINVAL};
    }
    const base::Fd file = HAWSER_TRY(base::Fd::adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC)));
    std::string text;
    char block[4096];
    for (ssize_t got = 1; got > 0 && text.size() <= largest_node_file;) {
        got = TEMP_FAILURE_RETRY(::read(file.get(), block, sizeof block));
        text.append(block, HAWSER_TRY(base::from_syscall(got)));
    }
    return text;
}

}  // namespace

Result<NodeList> canonical_nodes(const NodeList& given) noexcept {
    return or_out_of_memory(Step::parse_address, [&]() -> Result<NodeList> {
        ListBuilder list{"", "node"};
        for (size_t node = 0; node < given.size(); ++node) {
            HAWSER_CHECK(list.add(given[node], node));
        }
        return list.finish();
    });
}

}  // namespace hawser::detail

namespace hawser {

Result<NodeList> parse_nodes(std::string_view text) noexcept {
    return detail::or_out_of_memory(Step::parse_address, [&] { return detail::parse_node_text(text, ""); });
}

Result<NodeList> read_nodes(const std::string& path) noexcept {
    return detail::or_out_of_memory(Step::parse_address, [&]() -> Result<NodeList> {
        const std::string source = base::printable(path) + ": ";
        const base::Result<std::string> text = detail::start_of_file(path);
        if (!text) {
            return detail::make_error(static_cast<std::errc>(text.error()), {Step::parse_address},
                                      source + base::errno_text(text.error()));
        }
        return detail::parse_node_text(*text, source);
    });
}

}  // namespace hawser
