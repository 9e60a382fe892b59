#pragma once

#include <temper/data/dataset.h>
#include <temper/eval/job.h>
#include <temper/io/open_model.h>

namespace temper::engine {

/// What a dataset's labels mean to a model.
enum class Labels : uint8_t {
  /// Stated numbers stand, and the names of files' classes are matched with the model's.
  automatic,
  numbers,
  names,
};

/// The dataset with the model's numbers for its classes. Where they can be read in two ways, the
/// model's predictions on `job`'s images have to decide, or it is refused.
data::Dataset matched_to(const io::OpenedModel& model, const eval::Job& job, Labels labels);

}  // namespace temper::engine
