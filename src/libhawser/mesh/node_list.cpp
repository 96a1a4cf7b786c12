#include "libhawser/mesh/node_list.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/base/text_file.hpp"
#include "libhawser/address/host_port.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {
namespace {

std::string address_on(std::string_view line) {
    line = base::without_outer_spaces(line.substr(0, line.find('#')));
    const size_t colon = line.rfind(':');
    if (colon == std::string_view::npos) {
        return std::string{line};
    }
    std::string address{base::without_outer_spaces(line.substr(0, colon))};
    return address.append(":").append(base::without_outer_spaces(line.substr(colon + 1)));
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

    [[nodiscard]] Error fault(size_t place, const std::string& what, std::string_view fix) const {
        return format_error(std::errc::invalid_argument, {Step::parse_address}, fix, "%s%s %zu: %s",
                            source_.c_str(), unit_, place, what.c_str());
    }

private:
    std::string source_;
    const char* unit_;
    NodeList nodes_;
    std::vector<size_t> places_;
};

Error too_large_error(const std::string& source) {
    return make_error(std::errc::file_too_large, {Step::parse_address},
                      source + "a list of nodes is at most 1 MiB");
}

Result<NodeList> parse_node_text(std::string_view text, const std::string& source) {
    if (text.size() > base::largest_text_file) {
        return too_large_error(source);
    }
    ListBuilder list{source, "line"};
    const base::TextLines split = base::split_lines(text);
    if (split.bad_line != 0) {
        return list.fault(split.bad_line, split.fault, {});
    }
    for (size_t index = 0; index < split.lines.size(); ++index) {
        if (const std::string address = address_on(split.lines[index]); !address.empty()) {
            HAWSER_CHECK(list.add(address, index + 1));
        }
    }
    return list.finish();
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
        const base::Result<std::string> text = base::read_file(path, true);
        if (text.error() == EFBIG) {
            return detail::too_large_error(source);
        }
        if (!text) {
            return detail::make_error(static_cast<std::errc>(text.error()), {Step::parse_address},
                                      source + base::errno_text(text.error()));
        }
        return detail::parse_node_text(*text, source);
    });
}

}  // namespace hawser
