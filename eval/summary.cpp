#include <temper/eval/summary.h>
#include <temper/io/formats/json.h>

#include <ATen/ATen.h>

namespace temper::eval {
namespace {

io::OrderedJson by_class(const Evaluation& evaluation) {
  const auto& dataset = evaluation.job().dataset;
  const auto labels = dataset.labels.accessor<int64_t, 1>();
  std::map<int64_t, std::array<int64_t, 3>> counts;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const auto verdict = evaluation.verdict(i);
    auto& [samples, clean, robust] = counts[labels[i]];
    ++samples;
    clean += verdict.is_correct() ? 1 : 0;
    robust += verdict.robust ? 1 : 0;
  }
  auto classes = io::OrderedJson::array();
  for (const auto& [label, count] : counts) {
    classes.push_back({{"label", label},
                       {"name", dataset.class_names.at(label)},
                       {"samples", count[0]},
                       {"clean", figure(count[1], count[0])},
                       {"robust", figure(count[2], count[0])}});
  }
  return classes;
}

io::OrderedJson curve_of(const Evaluation& evaluation) {
  const Plan& plan = evaluation.plan();
  const int64_t samples = evaluation.job().dataset.size();
  std::vector<int64_t> robust(plan.threats.size());
  std::vector<int64_t> found(plan.stages.size());
  for (int64_t i = 0; i < samples; ++i) {
    const auto verdict = evaluation.verdict(i);
    for (size_t threat = 0; threat < verdict.withstood; ++threat) ++robust[threat];
    if (verdict.stage) ++found[*verdict.stage];
  }
  auto curve = io::OrderedJson::array();
  for (const Threat& threat : plan.threats) {
    io::OrderedJson point{{"eps", threat.eps()}, {"threat", threat.text()}};
    point.update(figure(robust[curve.size()], samples));
    for (size_t stage = 1; stage < plan.stages.size(); ++stage) {
      const auto& [name, attack, options] = plan.stages[stage];
      if (!plan.minimises && attack->threat().eps() != threat.eps()) continue;
      io::OrderedJson entry{{"name", name}, {"options", options}};
      entry.update(plan.minimises ? io::OrderedJson{{"nearest", found[stage]}}
                                  : figure(evaluation.results().survivors(stage), samples));
      point["attacks"].push_back(entry);
    }
    curve.push_back(point);
  }
  return curve;
}

/// Null where it is infinite.
io::OrderedJson median_of(std::span<const double> rising) {
  const size_t count = rising.size();
  const double middle = count == 0 ? HUGE_VAL : (rising[(count - 1) / 2] + rising[count / 2]) / 2;
  return std::isfinite(middle) ? io::OrderedJson(middle) : io::OrderedJson();
}

io::OrderedJson distances_of(const Evaluation& evaluation) {
  const auto rising = rising_distances(evaluation);
  const int64_t wrong = std::ssize(rising) - evaluation.results().survivors(0);
  const int64_t unbroken = std::ranges::count(rising, HUGE_VAL);
  return {{"norm", evaluation.plan().threats.front().ball().name()},
          {"median", median_of(rising)},
          {"median_counts", c10::str("all ", rising.size(), " samples: 0 for the ", wrong,
                                     " that were wrong already, and infinity for the ", unbroken,
                                     " without an adversarial example")},
          {"median_of_correct", median_of(std::span(rising).subspan(wrong))},
          {"wrong_already", wrong},
          {"unbroken", unbroken}};
}

}  // namespace

io::OrderedJson figure(int64_t correct, int64_t samples) {
  return {{"correct", correct},
          {"accuracy", static_cast<double>(correct) / static_cast<double>(samples)},
          {"interval", confidence_interval(correct, samples)}};
}

std::vector<double> rising_distances(const Evaluation& evaluation) {
  std::vector<double> distances(evaluation.job().dataset.size());
  for (int64_t i = 0; i < std::ssize(distances); ++i)
    distances[i] =
        evaluation.verdict(i).stage ? evaluation.results().entries()[i].distance : HUGE_VAL;
  std::ranges::sort(distances);
  return distances;
}

bool is_standard_precision(const io::OrderedJson& word) {
  return word == "auto" || word == "fp32" || word == "tf32";
}

std::array<double, 2> confidence_interval(int64_t successes, int64_t trials) {
  constexpr double kZ = 1.959963984540054;
  const auto hits = static_cast<double>(successes);
  const auto all = static_cast<double>(trials);
  const double centre = hits + kZ * kZ / 2;
  const double reach = kZ * std::sqrt(hits * (all - hits) / all + kZ * kZ / 4);
  return {std::max(0.0, (centre - reach) / (all + kZ * kZ)),
          std::min(1.0, (centre + reach) / (all + kZ * kZ))};
}

io::OrderedJson precisions(const Evaluation& evaluation) {
  const Job& job = evaluation.job();
  if (const auto own = evaluation.diagnosis().own_precision; own != nn::Precision::fp32)
    return {{"search", name_of(own)}, {"confirmation", name_of(own)}};
  if (job.type == at::kDouble) return {{"search", "fp64"}, {"confirmation", "fp64"}};
  const bool tf32 = job.settings.tf32 && kernels::uses_tf32(job.device);
  return {{"search", tf32 ? "tf32" : name_of(job.settings.precision)}, {"confirmation", "fp32"}};
}

io::OrderedJson summarise(const Evaluation& evaluation) {
  const Plan& plan = evaluation.plan();
  const int64_t samples = evaluation.job().dataset.size();
  const auto clean = figure(evaluation.results().survivors(0), samples);
  const auto curve = curve_of(evaluation);
  io::OrderedJson report{
      {"format", kReportFormat},
      {"samples", samples},
      {"clean_accuracy", clean["accuracy"]},
      {"robust_accuracy", curve.back()["accuracy"]},
      {"attack", plan.title},
      {"standard", plan.standard},
      {"draws", plan.draws},
      {"precision", precisions(evaluation)},
      {"warnings", evaluation.warnings()},
      {"distance",
       plan.minimises
           ? "in samples.csv, the least that was found"
           : "in samples.csv, that of the adversarial example found, and not the least one"},
      {"stalled_samples",
       std::ranges::count(evaluation.results().entries(), 1, &SampleResult::bad_gradient)},
      {"clean", clean},
      {"curve", curve},
      {"classes", by_class(evaluation)}};
  if (plan.minimises) report["distances"] = distances_of(evaluation);
  return report;
}

io::OrderedJson as_json(const Settings& settings) {
  const auto optional = [](const auto& value) {
    return value ? io::OrderedJson(*value) : io::OrderedJson();
  };
  // A new member stops this from compiling until it is listed. The precision is stored by its
  // flag's word, and the draws as the plan has them.
  const auto& [norm, radii, attack, steps, step_size, restarts, seed, precision, options, draws,
               tf32] = settings;
  return {{"norm", norm},
          {"eps", radii},
          {"attack", attack},
          {"steps", optional(steps)},
          {"step_size", optional(step_size)},
          {"restarts", optional(restarts)},
          {"seed", seed},
          {"options", options.empty() ? io::OrderedJson() : io::OrderedJson(options)}};
}

io::OrderedJson current_settings(io::OrderedJson stored) {
  if (!stored.is_object() || !stored.value("options", io::OrderedJson()).is_object()) return stored;
  auto options = stored["options"];
  // The key did not move PGD's step size then, as the flag did, so that was another setting.
  if (stored["attack"] == "pgd" && options.contains("steps") && !options.contains("step_size") &&
      stored["step_size"].is_null())
    return stored;
  for (const char* key : {"steps", "step_size", "restarts"}) {
    if (!options.contains(key) || !options[key].is_string()) continue;
    stored[key] = parse_number(options[key].get<std::string>()).value_or(NAN);
    options.erase(key);
  }
  stored["options"] = options.empty() ? io::OrderedJson() : options;
  return stored;
}

io::OrderedJson as_json(const io::ZooEntry& published) {
  io::OrderedJson figures{{"name", published.name}, {"clean_accuracy", published.clean_accuracy}};
  if (!published.preprocess.empty()) figures["samples"] = "its 5000";
  if (!published.robust_accuracy) return figures;
  figures["threat"] = Threat::named(published.threat, published.eps).text();
  figures["robust_accuracy"] = *published.robust_accuracy;
  return figures;
}

std::string first_difference(const io::OrderedJson& ours, const io::OrderedJson& theirs) {
  auto all = ours;
  for (const auto& [key, value] : theirs.items()) {
    if (theirs.is_object() && !all.contains(key)) all[key] = nullptr;
  }
  for (const auto& [key, value] : all.items()) {
    const auto other =
        theirs.is_object() ? theirs.value(key, io::OrderedJson()) : io::OrderedJson();
    if (value == other) continue;
    if (!value.is_object() || key == "options")
      return c10::str(key, " is ", value.dump(), ", but ", other.dump());
    if (const auto inner = first_difference(value, other); !inner.empty())
      return c10::str(key, " ", inner);
  }
  return {};
}

std::string to_text(const io::OrderedJson& json) {
  return json.dump(2, ' ', false, io::OrderedJson::error_handler_t::replace) + "\n";
}

io::OrderedJson read_json(const io::Path& file) {
  const auto text = io::read_file(file);
  io::check_json_limits(text, file.string());
  auto json = io::OrderedJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) refuse(file.string(), ": not a JSON file that eval-robust wrote");
  return json;
}

}  // namespace temper::eval
