#include <temper/attacks/attack.h>
#include <temper/attacks/inspection.h>
#include <temper/core/generators.h>
#include <temper/engine/run_signature.h>
#include <temper/eval/identity.h>
#include <temper/io/digest.h>
#include <temper/io/weights.h>
#include <temper/kernels/noise.h>

#include <ATen/ATen.h>

namespace temper::engine {
namespace {

at::Tensor made_up(at::IntArrayRef sizes, uint64_t key) {
  const std::array<int64_t, 2> flat{1, c10::multiply_integers(sizes)};
  return kernels::keyed_noise(kernels::Distribution::uniform, kernels::RngKey(key), at::arange(1),
                              flat, at::kFloat)
      .view(sizes);
}

/// Gives a weight values that keep a pass in range.
void fill(const at::Tensor& weight, uint64_t& key) {
  if (!weight.is_floating_point() || weight.numel() == 0) return;
  const auto noise = made_up(weight.sizes(), ++key) - 0.5;
  const double inputs = weight.dim() > 1 ? static_cast<double>(weight[0].numel()) : 0;
  weight.detach().copy_(inputs > 0 ? noise * std::sqrt(12 / inputs) : 0.5 + noise);
}

/// Fills the parameters, and returns a digest of the buffers that stay as they were.
std::string fill(nn::Model& model) {
  const at::NoGradGuard in_place;
  uint64_t key = 0;
  for (const auto& weight : model.parameters()) fill(weight, key);
  io::Tensors kept;
  for (const auto& buffer : model.named_buffers()) {
    const auto& name = buffer.key();
    if (name.ends_with("running_mean") || name.ends_with("running_var") ||
        name.ends_with("num_batches_tracked")) {
      buffer->fill_(name.ends_with("running_var") ? 1 : 0);
    } else if (buffer->layout() == at::kStrided && !buffer->is_complex()) {
      kept[name] = buffer->to(at::kCPU, at::kFloat);
    }
  }
  return io::sha256({io::safetensors_bytes({kept})});
}

std::vector<double> values_of(const at::Tensor& tensor) {
  const auto all = tensor.to(at::kCPU, at::kDouble).nan_to_num(0, 0, 0).contiguous();
  return {all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel()};
}

/// The values, unless they are not finite or another call with the same seed gives others.
std::vector<double> if_repeatable(const std::function<std::vector<double>()>& compute) {
  std::array<std::vector<double>, 2> both;
  for (auto& values : both) {
    seed_generators(0);
    values = compute();
  }
  const bool finite =
      std::ranges::all_of(both[0], [](double value) { return std::isfinite(value); });
  return finite && !eval::differ(both[0], both[1]) ? both[0] : std::vector<double>();
}

}  // namespace

train::Signature signature_of(const train::Recipe& recipe, const nn::Model& model,
                              const train::Splits& splits, at::Device device) {
  train::Signature signature{splits.train.images->survey_files(),
                             splits.test ? splits.test->images->survey_files() : ""};
  const bool has_own_loss = recipe.defense.name == train::kPython;
  const bool has_own_model = recipe.arch == kGiven || recipe.arch == io::kPythonArch;
  if (!has_own_loss && !has_own_model) return signature;

  seed_generators(0);
  const auto twin = nn::twin_of(model);
  twin->to(device);
  twin->eval();
  signature.conditions = c10::DeviceTypeName(device.type()) + fill(*twin);
  constexpr int64_t kImages = 16;
  auto sizes = splits.train.image_sizes();
  sizes.insert(sizes.begin(), kImages);
  const eval::Job job{
      twin, {made_up(sizes, 0), at::arange(kImages) % splits.train.classes()}, {}, {}, device};
  if (has_own_model) {
    std::string shapes;
    for (const auto& [key, tensor] : model.state())
      shapes += c10::str(key, tensor.sizes(), tensor.requires_grad());
    twin->train();
    for (const auto& layer : twin->submodules()) shapes += layer.is_training() ? "" : layer.name;
    signature.structure = io::sha256({shapes});
    // Train mode shows dropout too, but a GPU's draws depend on its kind.
    twin->train(device.is_cpu());
    signature.logits = if_repeatable([&] {
      const at::NoGradGuard only_values;
      const nn::FullPrecision exact(device);
      fill(*twin);
      auto values = values_of(job.model(job.batch(at::arange(kImages)).images).slice(1, 0, 4));
      // How far the pass has moved the statistics shows BatchNorm's momentum.
      for (const auto& buffer : twin->named_buffers()) {
        if (buffer.key().ends_with("running_var")) values.push_back(buffer->mean().item<double>());
      }
      return values;
    });
  }
  if (has_own_loss) {
    // Without an attack, the loss gets other images in the place of adversarial ones.
    const nn::FullPrecision exact(device);
    signature.loss = if_repeatable([&] {
      const auto defense = recipe.defense.blueprint.build(nullptr);
      defense->prepare({.options = twin->parameters().front().options()});
      // A checkpoint holds these, so their initial values do not matter.
      uint64_t key = 0;
      for (const auto& item : defense->parameters()) fill(item.second, key);
      for (const auto& item : defense->kept_state()) fill(item.second.tensor, key);
      fill(*twin);
      twin->eval();
      return std::vector{defense->loss(twin, job.batch(at::arange(kImages))).item<double>()};
    });
  }
  return signature;
}

std::vector<double> logits_to_state(const std::shared_ptr<nn::Model>& model) {
  const auto& spec = model->spec();
  if (spec.arch != kGiven && spec.arch != io::kPythonArch) return {};
  // Smooth images move a classifier's logits further than noise does.
  const auto images = at::upsample_bilinear2d(made_up({4, spec.channels, 4, 4}, 0),
                                              {spec.height, spec.width}, false)
                          .to(model->parameters().front().device());
  if (attacks::is_randomised(model, images)) return {};
  constexpr int64_t kMostClasses = 16;
  return values_of(attacks::plain_logits(model, images).slice(1, 0, kMostClasses));
}

void check_stated_logits(const io::OpenedModel& opened) {
  constexpr double kRoundingIn16Bits = 0.03;
  if (opened.stated_logits.empty() ||
      !eval::differ(logits_to_state(opened.model), opened.stated_logits, kRoundingIn16Bits))
    return;
  refuse(
      "with the weights in ", opened.path,
      ", this model does not compute what was trained: a layer, an attribute or a buffer that is "
      "not saved differs. Build it as it was built then, or use load_state_dict if you mean "
      "the change");
}

void check_signature(const train::Signature& present, train::History& history,
                     const std::string& output) {
  const auto& stored = history.signature;
  // The first epoch finds a file that cannot be decoded, which may then be replaced.
  if (!history.epochs.empty() && !stored.training_files.empty() &&
      stored.training_files != present.training_files)
    refuse("cannot resume ", output, ": the image files are not those that it was trained on");
  if (const auto part = present.unlike(stored); !part.empty())
    refuse("cannot resume ", output, ": the ", part,
           " computes something else than in that run; undo the change, or choose another output. "
           "Random weights that are not trained have to be seeded");
  if (!stored.test_files.empty() && stored.test_files != present.test_files) {
    history.best_test = history.last_test = {};
    history.test_fingerprint.clear();
  }
}

}  // namespace temper::engine
