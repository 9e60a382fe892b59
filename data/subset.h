#pragma once

#include <temper/data/dataset.h>

/// Which samples a limit takes.
namespace temper::data {

/// Whether the samples of a class tend to follow each other, far more than they would by chance.
bool is_sorted_by_class(const at::Tensor& labels);

/// The rising indices of `count` samples that come from all classes in proportion, if the labels
/// are sorted by class. Otherwise the first `count` will do, and the result is undefined.
at::Tensor rows_from_all_classes(const at::Tensor& labels, int64_t count);

/// At most `count` samples: the first, or some from every class of a sorted dataset.
Dataset limited(const Dataset& dataset, std::optional<int64_t> count);

}  // namespace temper::data
