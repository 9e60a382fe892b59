#pragma once

#include <temper/data/dataset.h>
#include <temper/io/open_model.h>

namespace temper::engine {

/// The dataset with the model's channels, and with the model's numbers for its classes.
data::Dataset matched_to(const io::OpenedModel& model, data::Dataset dataset);

}  // namespace temper::engine
