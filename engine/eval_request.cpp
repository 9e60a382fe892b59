#include <temper/core/notice.h>
#include <temper/data/subset.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/eval_request.h>
#include <temper/engine/evaluation_run.h>
#include <temper/eval/plan.h>

namespace temper::engine {
namespace {

io::ModelRequest request_for(const std::string& path, const EvalKeys& keys,
                             bool is_surrogate = false) {
  const ModelKeys& own = is_surrogate ? keys.surrogate : keys.model;
  io::ModelRequest request{.path = io::expand_home(path),
                           .arch = own.arch,
                           .zoo = own.zoo,
                           .norm = keys.norms.empty() ? "" : plain_name(keys.norms.front()),
                           .pick = own.pick,
                           .trust = keys.trust,
                           .options = keys.spelled(is_surrogate ? "transfer_" : ""),
                           .arch_options = is_surrogate ? Options() : keys.model_options};
  if (!io::is_on_hub(request.path) && !exists(request.path))
    refuse(path, ": no such file or folder");
  if (own.no_normalize || !own.mean.empty()) request.normalisation = {own.mean, own.std};
  if (own.resize.size() > 2)
    refuse(request.options, "resize needs one size, or a height and a width, as in 192x256");
  if (!own.resize.empty()) request.resize = {own.resize.front(), own.resize.back()};
  return request;
}

/// For a model that was made for this norm and epsilon, where those are known.
std::vector<Threat> threats_for(const EvalKeys& keys, const std::string& own_norm,
                                std::optional<double> own_eps) {
  const bool certifies = keys.certify != EvalKeys::Certify::none;
  if (!keys.corruptions.empty() || (certifies && keys.radii.empty())) return {};
  const std::string usual = certifies ? "l2" : own_norm.empty() ? "linf" : own_norm;
  const auto norms = keys.norms.empty() ? std::vector{usual} : keys.norms;
  std::vector<Threat> threats;
  for (size_t i = 0; i < std::max(norms.size(), keys.radii.size()); ++i) {
    const auto norm = plain_name(norms[std::min(i, norms.size() - 1)]);
    threats.push_back(Threat::named(norm, i < keys.radii.size() ? keys.radii[i]
                                          : norm == own_norm    ? own_eps
                                                                : std::nullopt));
  }
  return threats;
}

eval::Smoothing smoothing_for(const EvalRequest& request) {
  const EvalKeys& keys = request.keys;
  eval::Smoothing smoothing;
  smoothing.alpha = keys.alpha.value_or(smoothing.alpha);
  smoothing.draws = keys.draws.value_or(smoothing.draws);
  if (keys.all_draws) smoothing.stops_early = false;
  const auto run = request.model
                       ? std::nullopt
                       : recipe_of_run(io::expand_home(request.models.at(0)), false, keys.trust);
  const auto trained = run ? run->defense.blueprint.fields.values() : Options();
  auto sigma = keys.sigma;
  if (trained.contains("sigma")) {
    const double own = *trained.at("sigma").as<double>();
    if (sigma && sigma != own) notice(c10::str("the run was trained with sigma ", own));
    sigma = sigma.value_or(own);
  }
  if (!sigma)
    refuse(keys.spelled("certify"), " needs ", keys.spelled("sigma"),
           ", the standard deviation of the noise that the model was trained with");
  smoothing.sigma = *sigma;
  return smoothing;
}

EvalOptions eval_options_of(const EvalRequest& request) {
  const auto& [keys, own] = std::tie(request.keys, request.own_attacks);
  EvalOptions options{.attack_options = keys.attack_options,
                      .precision = keys.precision,
                      .seed = static_cast<uint64_t>(keys.seed),
                      .batch_size = keys.batch_size,
                      .draws = keys.draws,
                      .save_tensors = keys.save_tensors,
                      .save_png = keys.save_png,
                      .labels = keys.labels,
                      .among = keys.among};
  for (const auto& name : keys.attacks) {
    const auto found = std::ranges::find(own, name, &attacks::AttackChoice::name);
    options.attacks.push_back(found == own.end() ? attacks::AttackChoice{name} : *found);
  }
  options.adversarial = request.adversarial;
  if (keys.certify != EvalKeys::Certify::none) {
    options.certify = smoothing_for(request);
    options.draws.reset();
  }
  if (keys.no_autotune) options.autotune = false;
  options.gate = {keys.min_robust, keys.min_clean, {}, keys.max_drop};
  if (!keys.baseline.empty()) options.gate.baseline = read_report(io::expand_home(keys.baseline));
  return options;
}

/// Whether the model says how its images are to be read, and so is opened before them.
bool has_own_preprocessing(const io::ModelRequest& request) {
  const auto entries =
      request.zoo.empty() ? std::vector<io::ZooEntry>() : io::zoo_entries(request.zoo);
  return io::is_on_hub(request.path) ||
         !std::ranges::all_of(entries, &std::string::empty, &io::ZooEntry::preprocess);
}

/// A model, and the data that it is to be judged on.
struct Opened {
  io::OpenedModel model;
  data::Dataset dataset;
  /// A few images, where and as the model takes them.
  at::Tensor images;
};

Opened open(const EvalRequest& request, const std::string& path, const Context& context) {
  const EvalKeys& keys = request.keys;
  const auto type = at::TensorOptions(context.device.value())
                        .dtype(keys.precision == Precision::fp64 ? at::kDouble : at::kFloat);
  DataRequest wanted{keys.data, {}, keys.limit, keys.data_options, keys.corruptions};
  if (keys.split != EvalKeys::SplitChoice::automatic)
    wanted.split =
        keys.split == EvalKeys::SplitChoice::test ? data::Split::test : data::Split::train;
  auto model = request.model;
  if (!model) {
    const auto file = request_for(path, keys);
    wanted.run = recipe_of_run(file.path, keys.data.empty() && !request.dataset, keys.trust);
    if (has_own_preprocessing(file))
      model = engine::open_model(file, at::zeros({1, 3, 224, 224}, type));
    if (model && model->preprocessing.empty())
      model.reset();  // a name may stand for a CIFAR model too
  }
  if (model) wanted.models_own = model->preprocessing;
  if (!model && wanted.run && data::is_of_image_files(wanted.run->data.name))
    wanted.models_own = data::preprocessing_among(wanted.run->source.fields.values());
  const auto dataset = request.dataset
                           ? data::limited(request.dataset->checked("the dataset"), keys.limit)
                           : open_dataset(wanted, context.monitor);
  if (keys.limit > dataset.size())
    notice(c10::str(keys.spelled("limit"), " is ", *keys.limit, ", but the data has only ",
                    dataset.size(), " images"));
  const auto taken =
      keys.model.resize.empty() && !model ? preprocessed(dataset, wanted.models_own) : dataset;
  const auto images = data::as_floats(taken.fetch_some()).to(type);
  return {model ? *model : engine::open_model(request_for(path, keys), images), taken, images};
}

/// Every model is judged at the first one's threat, since other runs may have been trained at
/// others.
Report transfer_matrix(const EvalRequest& request, EvalOptions options, const Context& context) {
  const size_t count = request.models.size();
  std::vector<std::string> names(count * count);
  for (size_t part = 0; part < names.size(); ++part)
    names[part] = c10::str(part / count + 1, "-from-", part % count + 1);
  std::optional<Opened> judged;
  return evaluate_parts(names, /*with_union=*/false, context, [&](size_t part, const Context& own) {
    if (part % count == 0) judged.emplace(open(request, request.models[part / count], context));
    const auto& [model, dataset, images] = judged.value();
    if (part == 0) options.threats = threats_for(request.keys, model.norm, model.eps);
    options.surrogate =
        part % count == part / count
            ? model
            : engine::open_model(request_for(request.models[part % count], request.keys), images);
    return evaluate(model, dataset, options, own);
  });
}

}  // namespace

void EvalRequest::check() const {
  for (const char* name : {"arch", "zoo", "pick", "resize", "mean", "std", "no_normalize"}) {
    if (model && keys.given.contains(name))
      refuse(keys.spelled(name), " is for a file; a live model is taken as it is");
  }
  if (model && !keys.model_options.empty())
    refuse("model.", keys.model_options.begin()->first,
           " is for a file; a live model is taken as it is");
  for (const char* name : {"data", "split", "corruptions"}) {
    if (dataset && keys.given.contains(name))
      refuse(keys.spelled(name), " is for files; a Dataset is taken as it is");
  }
  if (dataset) Fields().assign(keys.data_options, "a Dataset");
  if (!keys.transfer_matrix && models.size() > 1)
    refuse("'", models[1], "' was not expected: only ", keys.spelled("transfer_matrix"),
           " takes several models");
  if (keys.transfer_matrix && models.size() < 2)
    refuse(keys.spelled("transfer_matrix"), " needs at least two models");
  for (const auto& path : models) {
    if (std::ranges::count(models, path) > 1) refuse(path, " is given twice");
    request_for(path, keys);
  }
  if (!keys.transfer_from.empty()) request_for(keys.transfer_from, keys, /*is_surrogate=*/true);

  const auto run =
      model ? std::nullopt : recipe_of_run(io::expand_home(models.at(0)), false, keys.trust);
  if (!keys.model.zoo.empty() && keys.norms.empty())
    return;  // the entry's own norm is not known yet
  auto options = eval_options_of(*this);
  const bool transfers = keys.transfer_matrix || !keys.transfer_from.empty() || surrogate;
  for (const Threat& threat :
       run ? threats_for(keys, run->norm, run->eps) : threats_for(keys, "", {})) {
    options.threats = {threat};
    if (!transfers || !options.attacks.empty())
      make_plan(settings_of(with_default_attack(options)), {}, transfers);
  }
}

Report EvalRequest::run(Context context) const {
  check();
  auto options = eval_options_of(*this);
  context.existing = keys.resume      ? Existing::resume
                     : keys.overwrite ? Existing::overwrite
                                      : Existing::refuse;
  // It is kept until the end, when it removes a folder that has stayed empty.
  std::optional<store::NumberedFolder> numbered;
  if (keys.output.empty() && context.group->leads())
    numbered.emplace("evaluations", io::expand_home(model ? model->path : models.front()),
                     context.existing);
  context.folder =
      context.group->broadcast_text(numbered ? numbered->path() : io::expand_home(keys.output));
  if (keys.transfer_matrix) return transfer_matrix(*this, options, context);

  auto opened = open(*this, model ? "" : models.front(), context);
  if (!keys.name.empty()) opened.model.name = keys.name;
  options.threats = threats_for(keys, opened.model.norm, opened.model.eps);
  if (!keys.transfer_from.empty())
    options.surrogate = engine::open_model(
        request_for(keys.transfer_from, keys, /*is_surrogate=*/true), opened.images);
  if (surrogate) options.surrogate = surrogate;
  return evaluate(opened.model, opened.dataset, options, context);
}

}  // namespace temper::engine
