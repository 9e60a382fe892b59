#include <temper/core/generators.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/eval/identity.h>
#include <temper/io/digest.h>

namespace temper::eval {
namespace {

using Conditions = std::vector<std::pair<std::string, Value>>;

/// A number is the same however it was typed.
Value as_number_if_it_is_one(const Value& value) {
  const auto number = value.as<Value::List>() ? std::nullopt : parse_number(value.text());
  if (!number) return value.text();
  return *number == std::floor(*number) && std::abs(*number) <= 0x1p53
             ? Value(static_cast<int64_t>(*number))
             : Value(*number);
}

void add_options(Conditions& all, const std::string& owner, const Options& options) {
  for (const auto& [key, value] : options)
    all.emplace_back(owner + key, as_number_if_it_is_one(value));
}

void add_model(Conditions& all, const std::string& owner, const Identity::Model& model) {
  // A new member stops this from compiling until it is listed.
  [[maybe_unused]] const auto& [path, arch, normalisation, sha256, options, pick, zoo, resize,
                                logits, gradient, label] = model;
  all.insert(all.end(), {{owner + "arch", arch},
                         {owner + "mean", Value::list_of(normalisation.mean)},
                         {owner + "std", Value::list_of(normalisation.std)},
                         {owner + "sha256", sha256},
                         {owner + "per_image", normalisation.per_image},
                         {owner + "pick", pick},
                         {owner + "zoo", zoo}});
  if (resize) all.emplace_back(owner + "resize", Value::list_of(*resize));
  add_options(all, owner + "option ", options);
}

Identity conditions_alone(Identity identity) {
  identity.model = {};
  if (identity.surrogate) identity.surrogate = Identity::Model{};
  identity.data = {.path = {}, .samples = identity.data.samples, .sha256 = identity.data.sha256};
  if (is_standard(identity.settings.precision)) identity.settings.precision = Precision::fp32;
  identity.stages.clear();
  identity.saves_images = false;
  return identity;
}

}  // namespace

bool differ(const std::vector<double>& values, const std::vector<double>& others,
            double tolerance) {
  if (values.empty() || others.empty()) return false;
  if (values.size() != others.size()) return true;
  const auto [ours, theirs] =
      std::pair(at::tensor(values, at::kDouble), at::tensor(others, at::kDouble));
  return ((ours - theirs).norm() > tolerance * theirs.norm()).item<bool>();
}

Identity::Model Identity::Model::of(const io::OpenedModel& opened) {
  return {opened.path,
          opened.spec.arch,
          opened.spec.normalisation,
          opened.sha256,
          opened.spec.options,
          opened.pick,
          opened.published ? opened.published->name : "",
          opened.resize,
          {},
          {},
          opened.name};
}

std::string Identity::Model::name() const {
  if (!label.empty()) return label;
  const io::Path file = path;
  return file.filename() == "best.safetensors" && file.has_parent_path() ? file.parent_path()
                                                                         : file;
}

Identity::Data Identity::Data::of(const data::Dataset& dataset) {
  const auto& origin = dataset.provenance;
  const auto preprocessing =
      data::preprocessing_in(data::is_of_image_files(origin.name) ? origin.options : Options());
  return {origin.path,
          origin.name,
          origin.split,
          dataset.size(),
          io::sha256_of([&](const io::PartTaker& take) { dataset.for_all_bytes(take); }),
          preprocessing.follows_pillow() ? preprocessing.text() : origin.preprocessing};
}

Identity::Attack Identity::Attack::of(const Settings& settings) {
  Attack own{{},
             {},
             settings.attack_names(),
             settings.all_attack_options(),
             settings.seed,
             settings.precision,
             settings.smoothing};
  for (const Threat& threat : settings.threats) {
    own.norm = threat.norm_name();
    own.radii.push_back(threat.eps());
  }
  for (auto& option : own.options) option.second = as_number_if_it_is_one(option.second);
  return own;
}

std::vector<std::pair<std::string, Value>> Identity::conditions() const {
  Conditions all;
  add_model(all, "model ", model);
  all.insert(all.end(), {{"data name", data.name},
                         {"data split", data.split},
                         {"data samples", data.samples},
                         {"data sha256", data.sha256},
                         {"data preprocessing", data.preprocessing},
                         {"settings norm", settings.norm},
                         {"settings eps", Value::list_of(settings.radii)},
                         {"settings attack", settings.names},
                         {"settings seed", settings.seed},
                         {"settings precision", name_of(settings.precision)},
                         {"settings transfer", surrogate.has_value()}});
  add_options(all, "settings ", settings.options);
  if (settings.smoothing) add_options(all, "smoothing ", settings.smoothing->values());
  if (surrogate) add_model(all, "transfer_from ", *surrogate);
  all.insert(all.end(), {{"saves images", saves_images}, {"draws", draws}});
  for (size_t i = 0; i < stages.size(); ++i)
    add_options(all, c10::str("attacks ", i + 1, ", ", stages[i].name, ", "), stages[i].options);
  return all;
}

bool Identity::behaves_unlike(const Identity& other) const {
  const auto unlike = [](const Model& ours, const Model& theirs) {
    // A ReLU may open on one device only.
    return differ(ours.logits, theirs.logits) || differ(ours.gradient, theirs.gradient, 0.3);
  };
  return data.sha256 == other.data.sha256 &&
         (unlike(model, other.model) ||
          (surrogate && other.surrogate && unlike(*surrogate, *other.surrogate)));
}

std::string first_difference(const Identity& ours, const Identity& theirs, Agreement wanted) {
  if (wanted == Agreement::conditions)
    return first_difference(conditions_alone(ours), conditions_alone(theirs), Agreement::whole);
  // Not every folder states its stages.
  auto own = ours;
  if (theirs.stages.empty()) own.stages.clear();
  const std::array sides{own.conditions(), theirs.conditions()};
  const auto shown = [&](size_t side, const std::string& name) {
    const auto found = std::ranges::find(sides[side], name, &Conditions::value_type::first);
    return found == sides[side].end() ? "not set" : found->second.toml();
  };
  for (const auto& [name, value] : std::views::join(sides)) {
    if (shown(0, name) != shown(1, name))
      return c10::str(name, " is ", shown(0, name), ", but ", shown(1, name));
  }
  return ours.behaves_unlike(theirs)
             ? "the model has the same weights, but gives other logits or gradients than"
             : "";
}

void sample_behaviour(const nn::Classifier& model, const Job& job, bool is_randomised,
                      Identity::Model& identity) {
  // A GPU's draws depend on its kind.
  if (is_randomised && !job.device.is_cpu()) return;
  const auto some_of = [](const at::Tensor& values) {
    constexpr int64_t kMostValues = 64;
    const auto all = values.to(at::kCPU, at::kDouble).flatten();
    const auto some =
        all.slice(0, 0, {}, all.numel() / kMostValues + 1).nan_to_num(0, 0, 0).contiguous();
    return std::vector(some.const_data_ptr<double>(), some.const_data_ptr<double>() + some.numel());
  };
  constexpr int64_t kImages = 4;
  const auto batch = job.batch(at::arange(kImages) % job.dataset.size());
  const nn::FullPrecision exact(job.device);
  const attacks::AttackedModel attacked(model.voting(1), batch.images, {.fast_path = false});
  const auto seeded_logits = [&] {
    seed_generators(0);
    return some_of(attacked.plain_logits(batch.images));
  };
  identity.logits = seeded_logits();
  for (int pass = 0; is_randomised && pass < 48 && !identity.logits.empty(); ++pass) {
    if (differ(seeded_logits(), identity.logits)) identity.logits.clear();
  }
  if (is_randomised || job.settings.threats.empty()) return;
  try {
    identity.gradient =
        some_of(attacked.loss_and_grad(batch.images, attacks::Margin{}, batch, {}).gradient);
  } catch (const attacks::NoGradient&) {
    identity.gradient = {0};
  }
}

}  // namespace temper::eval
