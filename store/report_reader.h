#pragma once

#include <temper/report/json.h>

namespace temper::store {

/// A finished evaluation, from its folder, a run that has one, or a report.json under any name.
eval::Report read_report(const io::Path& place);

/// The file as today's format has it. Refuses one of a later release.
report::Json read_evaluation_json(const io::Path& file);

eval::Identity identity_in(const report::Json& json);
eval::RankRecord rank_in(const report::Json& json);

}  // namespace temper::store
