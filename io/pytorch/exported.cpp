#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/io/formats/json.h>
#include <temper/io/pytorch/archive.h>
#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/exported_graph.h>
#include <temper/io/pytorch/exported_modes.h>
#include <temper/kernels/exact_floats.h>
#include <temper/kernels/noise.h>
#include <temper/nn/batch_limits.h>

#include <ATen/ATen.h>

namespace temper::io {
namespace {

constexpr int64_t kAnySize = -1;

Json parse_record(const Archive& archive, const std::string& name) {
  const auto text = archive.text(name);
  check_json_limits(text, name);
  return Json::parse(text);
}

std::vector<int64_t> sizes_in(const Json& list) {
  std::vector<int64_t> sizes;
  for (const auto& size : list) sizes.push_back(size.value("as_int", kAnySize));
  return sizes;
}

/// `kind` is "weights" or "constants".
Tensors read_tensors(const Archive& archive, const std::string& kind,
                     const ExportedPlacement& placement, std::set<std::string>* trained = nullptr) {
  const auto listing =
      parse_record(archive, c10::str("data/", kind, "/model_", kind, "_config.json"));
  Tensors tensors;
  for (const auto& [key, entry] : listing.at("config").items()) {
    if (entry.at("use_pickle") == true)
      refuse("'", key, "' is a pickled object, not a plain tensor");
    const auto& meta = entry.at("tensor_meta");
    const auto tensor = tensor_in(
        archive.bytes(c10::str("data/", kind, "/", entry.at("path_name").get<std::string>())),
        exported_type(meta.at("dtype")), sizes_in(meta.at("sizes")), sizes_in(meta.at("strides")),
        meta.at("storage_offset").at("as_int"));
    tensors[key] =
        tensor.to(placement.options.dtype(placement.placed(tensor.scalar_type()))).clone();
    if (trained && entry.value("is_param", false)) trained->insert(key);
  }
  return tensors;
}

/// Gives the graph batches of the sizes that it was exported for.
struct ExportedNetwork final : nn::Network {
  ExportedNetwork(const Tensors& state, const std::set<std::string>& trained)
      : modes(state, trained) {}

  std::unique_ptr<const ExportedGraph> graph;
  ExportedModes modes;
  bool follows_modes = false;
  /// The input's sizes; any of them may be kAnySize.
  std::vector<int64_t> sizes;
  nn::BatchLimits limits;
  bool scales = false;

  Submodules submodules() override { return modes.submodules(); }

  at::Tensor run(const at::Tensor& images, int64_t exported_batch = 0) const {
    std::optional<nn::Interceptor> switching;
    if (follows_modes)
      switching.emplace([this](const auto& op, auto& stack) { modes.run(op, stack); });
    return graph->run(images, exported_batch);
  }

  at::Tensor forward(const at::Tensor& images) override {
    for (int64_t axis = 1; axis < std::ssize(sizes); ++axis) {
      if (images.dim() == std::ssize(sizes) &&
          (sizes[axis] == kAnySize || sizes[axis] == images.size(axis)))
        continue;
      refuse(
          "the images are ", shape_text(images.sizes().slice(1)),
          ", but the model was exported for ", shape_text(at::IntArrayRef(sizes).slice(1)),
          sizes[1] == images.size(1)
              ? "; --resize changes their size inside the model, and load_model takes it as size="
              : "; wrap it in a module that takes N×C×H×W images like these");
    }
    if (scales) return run(images, limits.most);
    const auto trains = [](const Submodule& layer) {
      return layer.is_batch_norm && layer.is_training();
    };
    if (!limits.allow(images.size(0)) && graph->updates_statistics() &&
        std::ranges::any_of(modes.submodules(), trains)) {
      refuse("the model was exported for batches of ", limits.fewest, " to ", limits.most,
             ", so BatchNorm cannot train on one of ", images.size(0),
             "; export it with a dynamic batch size");
    }
    return limits.run([this](const at::Tensor& part) { return run(part); }, images);
  }

  /// Whether a graph for one batch size gives the same logits when it is scaled to a larger one.
  bool can_scale(const at::TensorOptions& options) {
    if (std::ranges::count(sizes, kAnySize) > 0) return false;
    auto larger = sizes;
    larger[0] += 2;
    const kernels::ExactFloats without_tf32;
    const auto images = keyed_noise(kernels::Distribution::uniform, kernels::RngKey(0),
                                    at::arange(larger[0]), larger, options);
    const auto expected = forward(images);
    try {
      const auto logits = run(images, limits.most);
      return logits.sizes() == expected.sizes() &&
             ((logits - expected).norm() <= 1e-5 * expected.norm()).item<bool>();
    } catch (const c10::Error&) {
      return false;
    }
  }
};

void limit_batches(ExportedNetwork& network, const Json& first_size, const Json& ranges,
                   const at::TensorOptions& options) {
  const auto check_size = [](int64_t size) {
    if (size != kAnySize && (size < 1 || size > 1'000'000))
      refuse("its input has a size of ", size, ", but each must lie between 1 and a million");
  };
  std::ranges::for_each(network.sizes, check_size);
  if (network.sizes[0] != kAnySize) {
    network.limits.fewest = network.limits.most = network.sizes[0];
    check_fits_in_memory(
        "its batch", 8 * std::abs(at::tensor(network.sizes, at::kDouble).prod().item<double>()));
    network.scales = network.can_scale(options);
    return;
  }
  const std::string symbol = first_size.at("as_expr").at("expr_str");
  for (const auto& [name, range] : ranges.items()) {
    if (!symbol.starts_with("Symbol('" + name + "'")) continue;
    // A least size of 2 is the exporter's default. The Classifier sees to a graph that needs it.
    if (range.at("min_val").is_number() && range["min_val"] > 2)
      network.limits.fewest = range["min_val"];
    check_size(network.limits.fewest);
    if (range.at("max_val").is_number()) network.limits.most = range["max_val"];
  }
}

Exported build(const Archive& archive, const at::TensorOptions& options, bool for_training) {
  if (!archive.has("models/model.json") || !archive.has("data/weights/model_weights_config.json")) {
    refuse(
        "it is from an early torch.export, or holds only compiled code; export it again with "
        "PyTorch 2.10 or later");
  }
  const auto model = parse_record(archive, "models/model.json");
  if (model.at("schema_version").at("major") != 8)
    refuse("its format is not version 8, which is the one that Temper reads");
  const auto& graph = model.at("graph_module").at("graph");
  const auto& signature = model["graph_module"].at("signature");
  std::vector<std::string> inputs;
  std::map<std::string, std::string> keys;
  for (const auto& choice : signature.at("input_specs")) {
    const auto [kind, spec] = unwrapped(choice);
    if (kind == "user_input") {
      inputs.push_back(spec.at("arg").at("as_tensor").at("name"));
    } else if (kind != "constant_input") {
      keys[spec.at("arg").at("name")] = spec.at(kind + "_name");
    }
  }
  const auto& outputs = signature.at("output_specs");
  if (outputs.at(0).contains("user_input_mutation"))
    refuse("its graph changes its input; export it without run_decompositions");
  if (!outputs.at(0).contains("user_output"))
    refuse("its graph changes its own state; ",
           for_training ? "export it without run_decompositions"
                        : "call model.eval() before torch.export.export");
  if (inputs.size() != 1 || outputs.size() != 1) {
    refuse("it has ", inputs.size(), " inputs and ", outputs.size(),
           " outputs; wrap it in a module that takes images and returns logits alone");
  }
  const auto& input = graph.at("tensor_values").at(inputs[0]);
  const ExportedPlacement placement{options, exported_type(input.at("dtype"))};
  if (!c10::isFloatingType(placement.input_type))
    refuse("it takes ", placement.input_type,
           " values; wrap it in a module that takes floats in [0, 1]");

  std::set<std::string> trained;
  const auto state = read_tensors(archive, "weights", placement, &trained);
  auto stored = read_tensors(archive, "constants", placement);
  stored.insert(state.begin(), state.end());
  Tensors weights;
  for (const auto& [name, key] : keys) weights[name] = stored.at(key);

  const auto& sizes = input.at("sizes");
  const auto network = std::make_shared<ExportedNetwork>(state, trained);
  network->graph =
      std::make_unique<ExportedGraph>(graph, inputs[0], weights, placement, for_training);
  network->follows_modes = for_training;
  network->sizes = sizes_in(sizes);
  if (network->sizes.size() != 4)
    refuse("its input has ", network->sizes.size(),
           " dimensions; wrap it in a module that takes N×C×H×W images");
  limit_batches(*network, sizes[0], model.at("range_constraints"), options);
  return {network, network->sizes[1]};
}

}  // namespace

Exported parse_exported(std::string_view bytes, const Path& path, const at::TensorOptions& options,
                        bool for_training) {
  const Archive archive(bytes, path);
  try {
    return build(archive, options, for_training);
  } catch (const InputError& error) {
    refuse(path.string(), ": ", error.what());
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    refuse(path.string(), " is not a torch.export archive that can be read: ", message_of(error));
  }
}

}  // namespace temper::io
