#pragma once

#include <temper/data/dataset.h>
#include <temper/eval/job.h>
#include <temper/io/open_model.h>

/// Makes a model and a dataset fit each other before an evaluation.
namespace temper::engine {

/// The classes that a model chooses among.
enum class Among : uint8_t {
  /// The data's for ImageNet-A and ImageNet-R, as their protocols say, and otherwise all.
  automatic,
  all,
  present,
};

/// The model with the channels that it takes and the classes that it gives, where it does not state
/// them.
io::OpenedModel with_sizes(io::OpenedModel model, const eval::Job& job);

/// Gives arrays the preprocessing that the model comes with, unless they have its size already.
/// Image files get it when they are read.
data::Dataset preprocessed(const data::Dataset& dataset, const Options& preprocessing);

/// The model's numbers of the classes that it may choose among, if those are not all. `given` is
/// the dataset before its labels were `matched`.
at::Tensor allowed_classes(const data::Dataset& given, const data::Dataset& matched, Among among);

/// The model with the logits of these classes alone, and the dataset with labels for that model.
io::OpenedModel restricted_to(const at::Tensor& classes, io::OpenedModel model);
data::Dataset restricted_to(const at::Tensor& classes, data::Dataset dataset);

}  // namespace temper::engine
