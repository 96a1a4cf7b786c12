// Lists of nodes, from code or from text.
#pragma once

#include <hawser/mesh.hpp>

namespace hawser::detail {

constexpr size_t most_nodes = 1024;

// Checks a list, and spells each address in the one way that all nodes agree on.
Result<NodeList> canonical_nodes(const NodeList& given) noexcept;

}  // namespace hawser::detail
