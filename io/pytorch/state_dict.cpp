#include <temper/io/pytorch/state_dict.h>

#include <ATen/ATen.h>

#include <regex>
#include <set>

namespace temper::io {
namespace {

constexpr std::array kStems{"conv1.weight",
                            "init_conv.weight",
                            "conv_2d.weight",
                            "features.0.weight",
                            "features.conv0.weight",
                            "0.weight",
                            "feature_extractor.conv1.weight"};

/// Many layers are named "0", but only wong-cnn begins with one, of 16 kernels of 4×4.
bool can_be_stem(const std::string& stem, const at::Tensor& weight) {
  return stem != "0.weight" || (weight.dim() == 4 && weight.size(0) == 16 && weight.size(2) == 4);
}

/// The key without the marks that torch.compile and DataParallel leave inside it, and in
/// torchvision's present spelling.
std::string respelled(const std::string& key) {
  static const std::regex wrappers(R"(_orig_mod\.|(features\.)module\.)");
  static const std::regex dotted(R"((denselayer\d+\.(norm|conv))\.([12]\.))");
  constexpr size_t kLongestKey = 1000;
  return std::regex_replace(std::regex_replace(key.substr(0, kLongestKey), wrappers, "$1"), dotted,
                            "$1$3");
}

/// Whatever stands before each first convolution, as "module." does, with the shortest first.
std::vector<std::string> prefixes_of(const Tensors& stored) {
  // A block has a "conv1" too.
  static const std::regex inside_a_network(R"(layer|dense|block)");
  std::vector<std::string> prefixes;
  for (const auto& item : stored) {
    for (const std::string stem : kStems) {
      if (item.first != stem && !item.first.ends_with("." + stem)) continue;
      if (!can_be_stem(stem, item.second)) continue;
      const auto prefix = item.first.substr(0, item.first.size() - stem.size());
      // trades-cnn keeps its convolutions in a part, whose name any wrapper may use too.
      const bool is_trades = stored.contains(
          item.first.substr(0, item.first.rfind("feature_extractor.")) + "classifier.fc3.weight");
      if (is_trades != stem.starts_with("feature_extractor.")) continue;
      if (!std::regex_search(prefix, inside_a_network)) prefixes.push_back(prefix);
    }
  }
  std::ranges::stable_sort(prefixes, {}, &std::string::size);
  return prefixes;
}

std::string first_name_in(const std::string& key) { return key.substr(0, key.find('.')); }

std::vector<double> channel_values(const at::Tensor& tensor) {
  const auto flat = tensor.to(at::kCPU, at::kDouble).contiguous();
  return {flat.const_data_ptr<double>(), flat.const_data_ptr<double>() + flat.numel()};
}

class Keys {
 public:
  explicit Keys(const Tensors& weights) : weights_(weights) {}

  bool has(const std::string& layer) const { return weights_.contains(layer + ".weight"); }

  int64_t outputs(const std::string& layer) const { return size(layer, 0); }

  int64_t size(const std::string& layer, int64_t axis) const {
    return has(layer) && weights_.at(layer + ".weight").dim() > axis
               ? weights_.at(layer + ".weight").size(axis)
               : 0;
  }

  /// Counts the tensors that have this many dimensions and a key that holds `part`.
  int64_t count(const char* part, int64_t dimensions) const {
    return std::ranges::count_if(weights_, [&](const auto& item) {
      return item.first.find(part) != std::string::npos && item.second.dim() == dimensions;
    });
  }

  int64_t blocks(const std::string& stage, const char* layer) const {
    int64_t count = 0;
    while (has(c10::str(stage, ".", count, ".", layer))) ++count;
    return count;
  }

  std::string wide_numbers(const std::string& stage, const char* layer) const {
    return c10::str("-", 6 * blocks(stage, layer) + 4, "-",
                    outputs(c10::str(stage, ".0.", layer)) / 16);
  }

  /// Stages are named `stage` and a number from `first`.
  std::string resnet_numbers(const char* stage, int first, const char* layer,
                             const char* stem) const {
    int64_t stages = 0;
    int64_t total = 0;
    while (const int64_t count = blocks(c10::str(stage, first + stages), layer)) {
      total += count;
      ++stages;
    }
    const auto depth = c10::str("-", (has("layer1.0.conv3") ? 3 : 2) * total + 2);
    return outputs(stem) == (stages == 3 ? 16 : 64) ? depth : c10::str(depth, "-", outputs(stem));
  }

 private:
  const Tensors& weights_;
};

}  // namespace

StateDict StateDict::tidy(const Tensors& stored) {
  // TRADES' unused copy of a stage, MadryLab's second handle on the model, and the counters of
  // averaging and of thop.
  static const std::regex unused(
      R"((^|\.)(sub_block1\.|attacker\.|model_preact_hl1\.|(n_averaged|total_ops|total_params)$))");
  static const std::regex mean(R"((^|\.)(mu|mean|new_mean)$)");
  static const std::regex deviation(R"((^|\.)(sigma|std|new_std)$)");
  StateDict tidied;
  Tensors used;
  nn::Normalisation normalisation;
  for (const auto& [key, tensor] : stored) {
    const auto end = key.substr(key.size() - std::min<size_t>(key.size(), 200));
    if (std::regex_search(end, unused)) {
      tidied.skipped.push_back(key);
    } else if (tensor.numel() <= 4 && std::regex_search(end, mean)) {
      normalisation.mean = channel_values(tensor);
    } else if (tensor.numel() <= 4 && std::regex_search(end, deviation)) {
      normalisation.std = channel_values(tensor);
    } else {
      used[respelled(key)] = tensor;
    }
  }
  if (normalisation != nn::Normalisation{}) tidied.normalisation = normalisation;
  const auto prefixes = prefixes_of(used);
  const auto prefix = prefixes.empty() ? "" : prefixes.front();
  if (prefixes.size() > 1) tidied.networks = prefixes;
  for (const auto& [key, tensor] : used) {
    // A key from outside the prefix never takes the place of the network's own.
    const bool inside = key.starts_with(prefix);
    tidied.weights[inside                        ? key.substr(prefix.size())
                   : used.contains(prefix + key) ? "outer." + key
                                                 : key] = tensor;
  }
  // Some VGGs have their dropout before the linear layers.
  for (const auto& [from, to] :
       {std::pair{"classifier.1", "classifier.0"}, {"classifier.4", "classifier.3"}}) {
    if (!Keys(tidied.weights).has(from) || Keys(tidied.weights).has(to) ||
        !Keys(tidied.weights).has("classifier.6"))
      continue;
    for (const std::string end : {".weight", ".bias"}) {
      if (auto moved = tidied.weights.extract(from + end))
        tidied.weights[to + end] = moved.mapped();
    }
  }
  return tidied;
}

std::vector<std::string> StateDict::drop_keys_beside(const nn::Model& model) {
  static const std::regex normaliser(
      R"(norm|mean|std|sds|scale|whiten|preproc|(^|[._])(mu|sigma)($|[._]))", std::regex::icase);
  static const std::regex layer(
      R"(^(conv|bn|layer|block|fc|linear|features|classifier|dense|trans|stem|p?relu|\d))");
  std::set<std::string> own;
  for (const auto& item : model.state()) own.insert(first_name_in(item.first));
  std::vector<std::string> dropped;
  std::erase_if(weights, [&](const auto& item) {
    const auto& key = item.first;
    const bool beside = !own.contains(first_name_in(key)) && !std::regex_search(key, normaliser) &&
                        !std::regex_search(key, layer);
    if (beside) dropped.push_back(key);
    return beside;
  });
  return dropped;
}

std::vector<std::string> StateDict::architectures() const {
  const Keys keys(weights);
  if (keys.has("block1.layer.0.conv1")) return {"wrn" + keys.wide_numbers("block1.layer", "conv1")};
  if (keys.has("layer.0.block.0.conv_0"))
    return {"dm-wrn" + keys.wide_numbers("layer.0.block", "conv_0")};
  if (keys.has("layer_0.0.conv_2d_1"))
    return {"dm-preact-resnet" + keys.resnet_numbers("layer_", 0, "conv_2d_1", "conv_2d")};
  if (keys.has("dense1.0.conv2"))
    return {c10::str("densenet-", keys.count("conv", 4) + 1, "-", keys.outputs("dense1.0.conv2"))};
  if (const char* first = "features.denseblock1.denselayer1.conv2"; keys.has(first))
    return {c10::str("torchvision-densenet-", keys.count("conv", 4) + 1, "-", keys.outputs(first))};
  if (keys.outputs("features.0") == 64 && keys.size("features.0", 2) == 3) {
    auto name =
        c10::str(keys.has("features.1") ? "vgg-" : "vgg-nobn-", keys.count("features.", 4) + 3);
    if (keys.has("classifier.0"))
      name +=
          c10::str("-", keys.outputs("classifier.0"), "-",
                   std::lround(std::sqrt(static_cast<double>(keys.size("classifier.0", 1)) / 512)));
    return {name};
  }
  if (keys.outputs("0") == 16 && keys.outputs("5") == 100) return {"wong-cnn"};
  if (keys.outputs("conv1") == 20 && keys.outputs("fc1") == 500 && !keys.has("bn1"))
    return {"lenet"};
  if (keys.outputs("conv1") == 32 && keys.size("conv1", 2) == 5 && keys.outputs("fc1") == 1024)
    return {"madry-cnn"};
  if (keys.has("feature_extractor.conv4") && keys.has("classifier.fc3")) return {"trades-cnn"};
  if (keys.has("conv1") && keys.has("fc2") && !keys.has("conv3"))
    return {c10::str("small-cnn-", keys.outputs("conv1"))};
  if (!keys.has("layer1.0.conv1")) return {};
  const auto numbers = keys.resnet_numbers("layer", 1, "conv1", "conv1");
  if (keys.has("bn1") && !keys.has("fc"))
    return {(keys.has("layer2.0.shortcut.0") ? "resnet" : "padded-resnet") + numbers};
  if (keys.has("bn1") && keys.size("conv1", 2) == 7) {
    const bool wide = keys.outputs("layer1.0.conv3") == 2 * keys.outputs("layer1.0.conv2");
    return {(wide ? "torchvision-wide-resnet" : "torchvision-resnet") + numbers};
  }
  if (keys.has("bn1"))
    return {(keys.has("layer2.0.downsample.0") ? "cifar-resnet" : "padded-resnet") + numbers};
  // No key shows whether a shortcut takes the activated input or the raw one.
  const std::string end = keys.has("bn") ? numbers : "-nobn" + numbers;
  return {"preact-resnet" + end, "preact-resnet-raw" + end};
}

void StateDict::read_sizes(nn::ModelSpec& spec) const {
  for (const char* head :
       {"fc", "linear", "logits", "fc2", "classifier", "classifier.6", "classifier.fc3", "7"}) {
    if (const int64_t classes = Keys(weights).outputs(head); classes > 0) spec.classes = classes;
  }
  for (const char* stem : kStems) {
    if (weights.contains(stem) && weights.at(stem).dim() == 4 &&
        can_be_stem(stem, weights.at(stem)))
      spec.channels = weights.at(stem).size(1);
  }
}

}  // namespace temper::io
