#include "common/base/text_file.hpp"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace hawser::base {
namespace {

// Besides ASCII's: a no-break space, a zero-width space, and the BOM, which joined files have mid-way.
constexpr std::string_view blanks[] = {"\t", "\f", "\v", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};

size_t length_of_utf8(std::string_view text) {
    std::string copy(text.size(), '\0');
    const iconv_t converter = ::iconv_open("UTF-8", "UTF-8");
    if (reinterpret_cast<intptr_t>(converter) == -1) {
        throw std::bad_alloc{};
    }
    char* from = const_cast<char*>(text.data());
    char* to = copy.data();
    size_t left = text.size();
    size_t room = copy.size();
    ::iconv(converter, &from, &left, &to, &room);
    ::iconv_close(converter);
    return std::min(text.size() - left, text.find('\0'));
}

std::string encoding_fault(std::string_view text) {
    using namespace std::string_view_literals;
    const char* wide = text.starts_with("\xff\xfe\0\0"sv) || text.starts_with("\0\0\xfe\xff"sv) ? "UTF-32"
                       : text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")           ? "UTF-16"
                       : text.find('\0') == 0                                                   ? "UTF-16BE"
                       : text.find('\0') == 1                                                   ? "UTF-16LE"
                                                                                                : nullptr;
    if (wide != nullptr) {
        return format("the file is %s, not UTF-8; convert it with `iconv -f %s -t UTF-8 OLD > NEW`", wide,
                      wide);
    }
    return "this line is not UTF-8 text; retype it, or convert a Latin-1 file with `iconv -f LATIN1 -t UTF-8 "
           "OLD > NEW`";
}

}  // namespace

Result<std::string> read_file(const std::string& path, bool waits) {
    if (path.find('\0') != std::string::npos) {
        return Errno{EINVAL};
    }
    const Fd file =
        HAWSER_TRY(Fd::adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC | (waits ? 0 : O_NONBLOCK))));
    std::string text;
    char block[4096];
    for (ssize_t got = 1; got > 0;) {
        got = TEMP_FAILURE_RETRY(::read(file.get(), block, sizeof block));
        if (text.append(block, HAWSER_TRY(from_syscall(got))).size() > largest_text_file) {
            return Errno{EFBIG};
        }
    }
    return text;
}

TextLines split_lines(std::string_view text) {
    const size_t good = length_of_utf8(text);
    std::vector<std::string> lines{1};
    for (std::string_view rest = text.substr(0, good); !rest.empty();) {
        const auto* blank = std::find_if(std::begin(blanks), std::end(blanks),
                                         [&](std::string_view known) { return rest.starts_with(known); });
        if (rest.front() == '\r' || rest.front() == '\n') {
            lines.emplace_back();
        } else {
            lines.back() += blank != std::end(blanks) ? ' ' : rest.front();
        }
        rest.remove_prefix(blank != std::end(blanks) ? blank->size() : rest.starts_with("\r\n") ? 2 : 1);
    }
    if (good < text.size()) {
        return {.bad_line = lines.size(), .fault = encoding_fault(text)};
    }
    for (std::string& line : lines) {
        line = std::string{without_outer_spaces(line)};
    }
    return {std::move(lines)};
}

std::string_view without_outer_spaces(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace hawser::base
