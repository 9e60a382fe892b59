#pragma once

#include <temper/io/formats/safetensors.h>
#include <temper/report/json.h>

/// All that is known of folders in format 1. Each function turns what they hold into today's form.
namespace temper::store {

/// For report.json and evaluation.json.
void migrate_evaluation(report::Json& stored);

/// For an evaluation's progress. Its passes, in the shape of `passes`, are unknown.
void migrate_progress(io::Tensors& stored, const at::Tensor& passes);

/// The samples of an evaluation that has them only in samples.csv. Nothing if it lacks that file.
std::optional<eval::SampleFigures> samples_of_format_1(const io::Path& folder);

/// Whether a run has written this recipe in format 1. A run's state holds one without a heading.
bool is_recipe_of_format_1(std::string_view text, bool is_from_state);
/// For such a recipe's values, by keys such as "data.name".
void migrate_recipe(Options& keys);

/// For a run's state.
void migrate_state(io::Safetensors& content);

/// A run may have read a whole split although its recipe names one file, have rounded floats, or
/// have taken the first images of a sorted set for its limit. Only its fingerprint tells, so a
/// resume tries these ways in turn.
struct WayToRead {
  bool whole_split = false;
  bool in_bytes = false;
  bool takes_first = false;
};
inline constexpr std::array kWaysToRead{WayToRead{}, WayToRead{.whole_split = true},
                                        WayToRead{.in_bytes = true}, WayToRead{.takes_first = true},
                                        WayToRead{.in_bytes = true, .takes_first = true}};

/// The file of TensorBoard's events that such a run has begun, or an empty path.
io::Path events_of_format_1(const io::Path& folder);

}  // namespace temper::store
