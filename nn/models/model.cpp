#include <temper/nn/models/model.h>
#include <temper/nn/models/network_model.h>

#include <ATen/ATen.h>
#include <torch/nn/modules/batchnorm.h>

#include <regex>

namespace temper::nn {
namespace {

/// Where the "-34-10" of "wrn-34-10" starts.
size_t start_of_numbers(const std::string& arch) {
  static const std::regex numbers("(-[0-9]{1,6}){1,8}$");
  std::smatch match;
  return std::regex_search(arch, match, numbers) ? match.position() : arch.size();
}

std::shared_ptr<Network> checked_twin(const Network& network) {
  auto twin = network.twin();
  const auto own = const_cast<Network&>(network).state();
  for (const auto& [key, tensor] : twin->state()) {
    if (own.contains(key) && tensor.numel() > 0 && tensor.is_alias_of(own.at(key)))
      refuse("the model's twin() shares '", key, "' with it, but needs tensors of its own");
  }
  return twin;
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

Model::Model(ModelSpec spec)
    : spec_(std::move(spec)),
      normaliser_(register_module(
          "normaliser", std::make_shared<Normaliser>(spec_.normalisation, spec_.channels))) {}

at::Tensor Model::forward(const at::Tensor& images) {
  if (images.dim() != 4 || images.size(1) != spec_.channels) {
    refuse("images are ", shape_text(images.sizes()), ", but this ", spec_.arch, " takes N×",
           spec_.channels, "×H×W");
  }
  return logits(normaliser_->forward(images));
}

std::map<std::string, at::Tensor> Model::state() const {
  std::map<std::string, at::Tensor> tensors;
  for (const auto& item : named_parameters()) tensors[item.key()] = item.value();
  for (const auto& item : named_buffers()) tensors[item.key()] = item.value();
  std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("normaliser."); });
  if (spec_.program.defined()) tensors["program"] = spec_.program;
  return tensors;
}

std::shared_ptr<Network> Model::twin() const {
  return models().contains(registered_name(spec_.arch)) ? make_model(spec_) : Network::twin();
}

void Model::set_batch_norm_momentum(double momentum) {
  apply([&](torch::nn::Module& layer) {
    if (auto* own = layer.as<torch::nn::BatchNorm1dImpl>()) own->options.momentum(momentum);
    if (auto* own = layer.as<torch::nn::BatchNorm2dImpl>()) own->options.momentum(momentum);
    if (auto* own = layer.as<torch::nn::BatchNorm3dImpl>()) own->options.momentum(momentum);
  });
}

Registry<Model, ModelSpec>& models() {
  static Registry<Model, ModelSpec> registry("architecture");
  return registry;
}

std::string tidy_arch(const std::string& arch) {
  constexpr size_t kLongestName = 200;
  if (arch.size() > kLongestName)
    refuse("an architecture's name is beyond the limit of 200 letters");
  const auto dashed = std::regex_replace(lower_case(arch), std::regex("_"), "-");
  return std::regex_replace(dashed, std::regex("(resnet|wrn|vgg|densenet)([0-9])"), "$1-$2");
}

std::string registered_name(const std::string& arch) {
  const auto tidy = tidy_arch(arch);
  for (const auto& name : models().names()) {
    if (tidy_arch(name) == tidy) return name;  // such as a plugin's "lenet-5"
  }
  return ModelSpec{tidy}.family();
}

std::shared_ptr<Model> make_model(const ModelSpec& spec) {
  if (const auto network = spec.network)
    return std::make_shared<NetworkModel>(spec, [network] { return checked_twin(*network); });
  const auto blueprint = models().find(registered_name(spec.arch), spec.options);
  ModelSpec tidy = spec;
  tidy.arch = tidy_arch(spec.arch);
  tidy.options = blueprint.fields.values();
  return blueprint.build(tidy);
}

}  // namespace temper::nn
