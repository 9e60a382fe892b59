#include <temper/nn/models/model.h>

#include <ATen/ATen.h>

#include <regex>

namespace temper::nn {
namespace {

constexpr const char* kMeanKey = "normalisation_mean";
constexpr const char* kStdKey = "normalisation_std";

/// Where the "-34-10" of "wrn-34-10" starts.
size_t start_of_numbers(const std::string& arch) {
  static const std::regex numbers("(-[0-9]{1,6}){1,8}$");
  std::smatch match;
  return std::regex_search(arch, match, numbers) ? match.position() : arch.size();
}

}  // namespace

std::string ModelSpec::family() const { return arch.substr(0, start_of_numbers(arch)); }

std::vector<int64_t> ModelSpec::numbers() const {
  std::vector<int64_t> result;
  for (size_t dash = start_of_numbers(arch); dash < arch.size(); dash = arch.find('-', dash + 1)) {
    result.push_back(std::stoll(arch.substr(dash + 1)));
  }
  return result;
}

Model::Model(ModelSpec spec) : spec_(std::move(spec)) {
  const auto& [mean, std] = spec_.normalisation;
  if (mean.empty() && std.empty()) return;
  const auto by_channel = [&](const char* name, const std::vector<double>& values) {
    if (values.size() != 1 && std::ssize(values) != spec_.channels) {
      refuse("the normalisation's ", name, " has ", values.size(), " values, but the images have ",
             spec_.channels, " channels");
    }
    return at::tensor(values, at::kDouble).to(at::kFloat).view({1, -1, 1, 1});
  };
  mean_ = register_buffer(kMeanKey, by_channel("mean", mean));
  std_ = register_buffer(kStdKey, by_channel("std", std));
}

at::Tensor Model::forward(const at::Tensor& images) {
  if (images.dim() != 4 || images.size(1) != spec_.channels) {
    refuse("images are ", shape_text(images.sizes()), ", but this ", spec_.arch, " takes N×",
           spec_.channels, "×H×W");
  }
  return logits(mean_.defined() ? (images - mean_) / std_ : images);
}

std::map<std::string, at::Tensor> Model::state() const {
  std::map<std::string, at::Tensor> tensors;
  for (const auto& item : named_parameters()) tensors[item.key()] = item.value();
  for (const auto& item : named_buffers()) tensors[item.key()] = item.value();
  tensors.erase(kMeanKey);
  tensors.erase(kStdKey);
  return tensors;
}

Registry<Model, ModelSpec>& models() {
  static Registry<Model, ModelSpec> registry("architecture");
  return registry;
}

std::string tidy_arch(const std::string& arch) {
  const auto dashed = std::regex_replace(lower_case(arch), std::regex("_"), "-");
  return std::regex_replace(dashed, std::regex("(resnet|wrn)([0-9])"), "$1-$2");
}

std::shared_ptr<Model> make_model(const ModelSpec& spec) {
  ModelSpec tidy = spec;
  tidy.arch = tidy_arch(spec.arch);
  return models().find(tidy.family()).build(tidy);
}

}  // namespace temper::nn
