// The one reader of the text files that people write. They are UTF-8, with or without a BOM.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.hpp"

namespace hawser::base {

constexpr size_t largest_text_file = size_t{1} << 20;

// EFBIG past the limit. Without `waits`, a pipe gives only what it has now.
Result<std::string> read_file(const std::string& path, bool waits);

struct TextLines {
    // Each blank, visible or not, is a plain space here, and none begins or ends a line.
    std::vector<std::string> lines;

    // For text that is not UTF-8: where that shows, the cause, and the command that converts it.
    size_t bad_line = 0;
    std::string fault;
};

// A line ends with LF, CRLF or CR.
TextLines split_lines(std::string_view text);

std::string_view without_outer_spaces(std::string_view text);

}  // namespace hawser::base
