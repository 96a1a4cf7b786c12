// The only file that includes nlohmann-json, which is slow to compile.
#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace hawser::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string json_text(const Json& document) {
    return document.dump(2, ' ', true, Json::error_handler_t::replace);
}

Json finding_json(const Finding& finding) {
    const diagnose::Diagnosis& words = finding.words;
    const bool has_cause = finding.verdict == Verdict::fault || words.cause != diagnose::Cause::unknown;
    return {{"subject", finding.subject},
            {"status", verdict_name(finding.verdict)},
            {"cause", has_cause ? Json(diagnose::cause_name(words.cause)) : Json()},
            {"message", words.what},
            {"fix", words.fix.empty() ? Json() : Json(words.fix)}};
}

Json measurement_json(const Measurement& measurement) {
    Json result = {{"test", measurement.test},
                   {"size", measurement.size},
                   {"count", measurement.count},
                   {"seconds", measurement.time.count()},
                   {"per_second", measurement.per_second()},
                   {"bytes_per_second", measurement.bytes_per_second()}};
    for (const Percentile& percentile : measurement.percentiles) {
        result["microseconds"][percentile.name] = std::round(percentile.time.count() * 1e9) / 1e3;
    }
    return result;
}

}  // namespace

std::string findings_json(const Findings& findings, bool all_is_well) {
    Json checks = Json::array();
    for (const Finding& finding : findings) {
        checks.push_back(finding_json(finding));
    }
    return json_text({{"ok", all_is_well}, {"checks", checks}});
}

std::string measurements_json(const std::vector<Measurement>& measurements, const BenchOptions& options,
                              Carrier carrier) {
    Json results = Json::array();
    for (const Measurement& measurement : measurements) {
        results.push_back(measurement_json(measurement));
    }
    return json_text({{"version", HAWSER_VERSION},
                      {"peer", options.end.address},
                      {"carrier", to_string(carrier)},
                      {"checksum", options.checksum},
                      {"spin", options.spin},
                      {"results", results}});
}

}  // namespace hawser::cli
