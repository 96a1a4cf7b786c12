// What `hawser doctor` found.
#pragma once

#include <string>
#include <vector>

#include "common/diagnose/diagnose.hpp"

namespace hawser::cli {

enum class Verdict { ok, note, fault };

struct Finding {
    std::string subject;  // "kernel", "rxe0/1", "peer"...
    Verdict verdict = Verdict::ok;
    diagnose::Diagnosis words;
};

using Findings = std::vector<Finding>;

inline Finding all_well(std::string subject, std::string what) {
    return {std::move(subject), Verdict::ok, {.what = std::move(what)}};
}

inline const char* verdict_name(Verdict verdict) {
    constexpr const char* names[] = {"ok", "note", "fault"};
    return names[static_cast<int>(verdict)];
}

}  // namespace hawser::cli
