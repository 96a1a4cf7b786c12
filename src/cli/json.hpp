// The output of --json.
#pragma once

#include "cli/bench/measurement.hpp"
#include "cli/findings.hpp"

namespace hawser::cli {

std::string findings_json(const Findings& findings, bool all_is_well);
std::string measurements_json(const std::vector<Measurement>& measurements, const BenchOptions& options,
                              Carrier carrier);

}  // namespace hawser::cli
