#pragma once

#include <temper/io/open_model.h>
#include <temper/train/recipe.h>

namespace temper::engine {

/// Opens a run's folder, which stands for its best weights, or whatever `io::open_model` opens.
/// `images` is a batch of the data, on the device and in the type that the model is to take.
io::OpenedModel open_model(io::ModelRequest request, const at::Tensor& images);
/// Opens it in float32 for images of the size that Temper's own weights state, or else of 3×32×32.
io::OpenedModel open_model(const io::ModelRequest& request, at::Device device = at::kCPU);

/// A model of the caller's own. Its hash is that of its weights, and `name` stands for its path.
io::OpenedModel as_opened(const nn::Classifier& model, const std::string& name = "model");

/// The recipe of a run folder, or of its best or last weights; nothing for any other `model`. It
/// loads the run's plugins if its model or, `with_data`, its dataset comes from one of them. They
/// are programs, so that takes `trust`.
std::optional<train::Recipe> recipe_of_run(const io::Path& model, bool with_data, bool trust);

}  // namespace temper::engine
