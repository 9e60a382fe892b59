#include <temper/core/notice.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/fitting.h>
#include <temper/engine/generator_lease.h>
#include <temper/io/digest.h>
#include <temper/nn/interceptor.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <regex>

namespace temper::engine {
namespace {

/// Whether the model widens one channel to three by arithmetic with a constant, as a colour model's
/// normalisation does without being meant to.
bool spreads_grey(const nn::Classifier& model, const at::Tensor& grey) {
  static const std::regex arithmetic("aten::(sub|add|mul|div)");
  std::optional<bool> spreads;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    op.callBoxed(stack);
    if (spreads || op.schema().returns().empty() || !stack.back().isTensor()) return;
    const auto& result = stack.back().toTensor();
    if (result.defined() && result.dim() == 4 && result.size(1) > 1 &&
        result.sizes().slice(2) == grey.sizes().slice(2))
      spreads = result.size(1) == 3 && std::regex_match(op.schema().name(), arithmetic);
  });
  attacks::plain_logits(model, grey);
  return spreads.value_or(false);
}

/// Grey images are given in colour to a model that needs that. Files are too if it only tolerates
/// grey, since torchvision would read them in colour.
int64_t channels_for(const nn::Classifier& model, const at::Tensor& images, bool are_files) {
  if (images.size(1) != 1) return images.size(1);
  const auto takes_colour = [&] {
    try {
      attacks::plain_logits(model, images.repeat({1, 3, 1, 1}));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  try {
    return spreads_grey(model, images) && are_files && takes_colour() ? 3 : 1;
  } catch (const std::exception&) {
    if (takes_colour()) return 3;
    throw;
  }
}

struct ChosenLogits final : nn::Network {
  ChosenLogits(std::shared_ptr<nn::Network> inner, at::Tensor classes)
      : inner(std::move(inner)), classes(std::move(classes)) {}

  at::Tensor forward(const at::Tensor& images) override {
    return inner->forward(images).index_select(-1, classes.to(images.device()));
  }
  Submodules submodules() override { return inner->submodules(); }

  std::shared_ptr<nn::Network> inner;
  at::Tensor classes;
};

/// The name of the dataset with exactly these WordNet ids whose protocol leaves a model only them.
std::string protocol_of(std::vector<std::string> classes) {
  static const std::map<std::string, std::string> by_sha256{
      {"b42e81c12a300300b184e87ddfbb7ea60d94501d0403fe80727f25839866db80", "ImageNet-A"},
      {"98ce4fd873b9b46b5761d21549c019aa8ce0047775b0e4ff3822336b2762b476", "ImageNet-R"}};
  std::ranges::sort(classes);
  const auto found = by_sha256.find(io::sha256({join(classes, ",")}));
  return found == by_sha256.end() ? "" : found->second;
}

}  // namespace

io::OpenedModel with_sizes(io::OpenedModel model, const eval::Job& job) {
  if (model.spec.classes > 0) return model;
  const GeneratorLease generators;
  const auto images = job.batch(at::zeros({1}, at::kLong)).images;
  model.spec.channels =
      channels_for(model.classifier, images, data::is_of_image_files(job.dataset.provenance.name));
  model.spec.classes =
      attacks::plain_logits(model.classifier,
                            images.expand({-1, model.spec.channels, -1, -1}).contiguous())
          .size(1);
  // It may have got another last layer since it was given these names.
  if (std::ssize(model.class_names) > model.spec.classes) model.class_names.clear();
  return model;
}

data::Dataset preprocessed(const data::Dataset& dataset, const Options& preprocessing) {
  const auto steps = data::preprocessing_in(preprocessing);
  if (steps.text().empty() || data::is_of_image_files(dataset.provenance.name)) return dataset;
  const auto sizes = dataset.image_sizes();
  const auto wanted =
      steps.applied_to(at::zeros({1, 1, sizes[1], sizes[2]}, at::kByte)).sizes().slice(2).vec();
  if (wanted == std::vector{sizes[1], sizes[2]}) return dataset;
  if (dataset.has_floats() || (sizes[0] != 1 && sizes[0] != 3))
    refuse("the model takes images of ", shape_text(wanted), ", but these are ", shape_text(sizes),
           ", and its preprocessing is for 8-bit grey or RGB images; scale them first, or inside "
           "the model with resize");
  auto scaled =
      dataset.converted([steps](const at::Tensor& images) { return steps.applied_to(images); });
  scaled.provenance.preprocessing = steps.text();
  return scaled;
}

at::Tensor allowed_classes(const data::Dataset& given, const data::Dataset& matched, Among among) {
  const auto protocol = among == Among::automatic ? protocol_of(given.class_names) : "";
  if (among != Among::present && protocol.empty()) return {};
  auto is_allowed = matched.labels.bincount({}, matched.classes()).gt(0);
  // A limit may have left a class without images.
  if (const auto& names = given.class_names; given.provenance.is_limited || !protocol.empty()) {
    const bool tells_nothing = given.classes() >= matched.classes() ||
                               (names.front() == "0" && given.images->file(0).empty());
    if (protocol.empty() && tells_nothing && !is_allowed.all().item<bool>())
      refuse(
          "among is \"present\", but the limit hides which classes the data has; leave out the "
          "limit, or give the data as a folder for each class that it has");
    for (int64_t label = 0; label < matched.classes(); ++label) {
      if (std::ranges::count(names, matched.class_names[label]) > 0) is_allowed[label] = true;
    }
  }
  if (is_allowed.all().item<bool>()) return {};
  add_warning(c10::str(
      "the model chooses only among the data's ", is_allowed.sum().item<int64_t>(), " classes",
      protocol.empty()
          ? ""
          : ", as the protocol of " + protocol + " says; among = \"all\" leaves it every class"));
  return rows_where(is_allowed);
}

io::OpenedModel restricted_to(const at::Tensor& classes, io::OpenedModel model) {
  const auto whole = model.classifier;
  model.classifier = std::make_shared<ChosenLogits>(whole.network(), classes);
  if (whole.preparation_id() != 0)
    model.classifier = model.classifier.after(
        [whole](const at::Tensor& images) { return whole.prepared(images); });
  model.spec.classes = classes.numel();
  model.published.reset();
  return model;
}

data::Dataset restricted_to(const at::Tensor& classes, data::Dataset dataset) {
  const auto names = std::exchange(dataset.class_names, {});
  for (const auto& label : classes.unbind())
    dataset.class_names.push_back(names.at(label.item<int64_t>()));
  dataset.labels = at::searchsorted(classes, dataset.labels.contiguous());
  return dataset;
}

}  // namespace temper::engine
