#pragma once

#include <temper/eval/report.h>
#include <temper/io/formats/json.h>

/// Results as the JSON that folders hold. `store/` reads it back.
namespace temper::report {

using Json = io::OrderedJson;

inline constexpr int kReportFormat = 2;

/// The content of report.json.
Json as_json(const eval::Report& report);
/// The content of evaluation.json.
Json as_json(const eval::Identity& identity);
Json as_json(const eval::RankRecord& rank);

std::string to_text(const Json& json);

/// In words.
std::string what_the_median_counts(const eval::Distances& distances, int64_t samples);

std::string what_is_certified(const eval::Smoothing& smoothing);

}  // namespace temper::report
