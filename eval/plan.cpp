#include <temper/attacks/autoattack.h>
#include <temper/attacks/pgd.h>
#include <temper/core/notice.h>
#include <temper/eval/plan.h>

#include <c10/util/overloaded.h>

#include <set>
#include <span>

namespace temper::eval {
namespace {

using attacks::Version;

const std::map<std::string, Version> kSuites{
    {"autoattack", Version::standard}, {"rand", Version::rand}, {"fast", Version::fast}};

io::OrderedJson as_json(const Fields& fields) {
  io::OrderedJson object;
  for (const Field& field : fields.list()) {
    std::visit(c10::overloaded(
                   [&](const Choice& choice) { object[field.name] = choice.names[choice.get()]; },
                   [&]<class Value>(std::optional<Value>* value) {
                     if (*value) object[field.name] = **value;
                   },
                   [&](auto* value) { object[field.name] = *value; }),
               field.target);
  }
  return object;
}

constexpr int64_t kUsualDraws = 21;

/// The settings' options, with those that have members of their own.
OptionTexts all_options(const Settings& settings) {
  auto options = settings.options;
  const auto add = [&](const char* name, const auto& value) {
    if (value) options[name] = number_text(static_cast<double>(*value));
  };
  add("steps", settings.steps);
  add("step_size", settings.step_size);
  add("restarts", settings.restarts);
  return options;
}

/// One entry of the list of attacks.
struct Listed {
  std::string name;
  std::optional<Version> suite = {};
  OptionTexts options = {};

  /// Takes its own of the `given` options, and adds their keys to `used`.
  void take_options(const OptionTexts& given, bool is_alone, std::set<std::string>& used) {
    int64_t eot = 1;
    auto own = suite ? Registry<attacks::Attack, Threat>::Blueprint() : evaluation_defaults(name);
    if (suite) own.fields("eot", eot, "").at_least(1);
    for (const auto& [key, value] : given) {
      const bool has_flag = key == "steps" || key == "step_size" || key == "restarts";
      if (key.starts_with(name + ".")) {
        options[key.substr(name.size() + 1)] = value;
      } else if (own.fields.contains(key) || (is_alone && !has_flag)) {
        options.try_emplace(key, value);
      } else {
        continue;
      }
      used.insert(key);
    }
    own.fields.parse(options, name);
  }
};

std::vector<Listed> listed_attacks(const Settings& settings) {
  auto known = attacks::attacks().names();
  for (const auto& suite : kSuites) known.push_back(suite.first);
  const auto names = split(settings.attack);
  const auto given = all_options(settings);
  std::set<std::string> used;
  std::vector<Listed> list;
  for (const auto& name : names) {
    if (std::ranges::count(known, name) == 0)
      refuse("unknown attack '", name, "'; ", suggest(name, known));
    if (std::ranges::count(names, name) > 1) refuse("the list of attacks has ", name, " twice");
    Listed& entry = list.emplace_back(Listed{name});
    if (kSuites.contains(name)) entry.suite = kSuites.at(name);
    entry.take_options(given, names.size() == 1, used);
  }
  for (const auto& [key, value] : given) {
    if (used.contains(key)) continue;
    refuse(settings.attack, " would ignore ",
           settings.options.contains(key) ? "attack." + key : "--" + plain_name(key),
           "; leave it out, or choose another --attack");
  }
  return list;
}

/// `averages` makes EOT the default.
Stage make_stage(const std::string& name, const Threat& threat, const Listed& listed, bool averages,
                 bool transfer) {
  const auto blueprint = evaluation_defaults(name);
  const Fields& fields = blueprint.fields;
  auto options = listed.options;
  if (listed.suite) attacks::set_suite_options(name, threat.ball(), fields);
  if (listed.suite && !fields.contains("eot")) options.erase("eot");
  if (averages) fields.set("eot", attacks::kEotPasses);
  // The first point beyond one model's boundary is seldom beyond another's.
  if (transfer || averages || !threat.is_bounded()) fields.set("stop_at_success", false);
  fields.parse(options, listed.name);

  // These defaults follow other options.
  const auto given = as_json(fields);
  if (name == "pgd" && !options.contains("step_size") && threat.eps() > 0)
    fields.set("step_size", attacks::evaluation_step_size(threat, given["steps"]));
  if (name == "fgsm" && !options.contains("random_start"))
    fields.set("random_start", given["restarts"] > 1);
  Stage stage{name, blueprint.build(threat), as_json(fields)};
  const bool minimises = stage.attack->minimises_distance();
  if (transfer && (minimises || name == "fab" || name == "fab-t" || name == "square"))
    refuse(name, " stops at the boundary, so its images do not transfer; use pgd, fgsm or an APGD");
  if (minimises && averages)
    refuse(name, " looks for the boundary, which a randomised model does not have; use rand");
  return stage;
}

/// For a model that is.
std::string randomised_warning(const Plan& plan) {
  int64_t passes = 0;
  for (const auto& stage : plan.stages) {
    if (stage.options.contains("eot")) passes = stage.options["eot"];
  }
  return c10::str(
      "the model is randomised: two passes over the same images differ; each verdict is the class "
      "that most of ",
      plan.draws, " draws give",
      passes == 0   ? ""
      : passes == 1 ? ", but gradients are not averaged, which weakens the attack"
                    : c10::str(", and gradients are averaged over ", passes, " passes"),
      "; if it should not be random, dropout may have been left on: call model.eval() before "
      "exporting or tracing");
}

std::string title_of(const std::vector<Listed>& list, const Plan& plan, bool has_gradient) {
  const auto version = list.size() == 1 && has_gradient ? list.front().suite : std::nullopt;
  if (version == Version::standard) return "AutoAttack, standard version";
  if (version == Version::rand) return "AutoAttack, version for randomised models";
  if (version == Version::fast) return "fast: the two APGDs alone, not standard AutoAttack";
  std::vector<std::string> names;
  bool uses_gradient = false;
  for (const auto& stage : std::span(plan.stages).subspan(1)) {
    if (std::ranges::count(names, stage.name) == 0) names.push_back(stage.name);
    uses_gradient = uses_gradient || stage.attack->needs_gradient();
  }
  return join(names, plan.minimises ? " and " : ", then ") + (names.size() == 1 ? " alone" : "") +
         ", not standard AutoAttack" + (plan.minimises ? "; by the least distance found" : "") +
         (uses_gradient ? "" : "; an upper bound, found without gradients");
}

std::vector<Stage> stages_at(const Threat& threat, const std::vector<Listed>& list,
                             const Diagnosis& model, bool transfer) {
  std::vector<Stage> stages;
  for (const auto& listed : list) {
    const bool averages = model.randomised || listed.suite == Version::rand;
    for (const auto& name : listed.suite ? stages_of(*listed.suite) : std::vector{listed.name}) {
      auto stage = make_stage(name, threat, listed, averages, transfer);
      if (model.has_gradient || !stage.attack->needs_gradient()) stages.push_back(std::move(stage));
    }
  }
  return stages;
}

void add_attacks(Plan& plan, const Settings& settings, const std::vector<Listed>& list,
                 const Diagnosis& model, bool transfer) {
  std::vector<Stage> stages;
  for (const double eps : settings.radii) {
    const Threat& threat = plan.threats.emplace_back(Threat::named(settings.norm, eps));
    std::ranges::move(stages_at(threat, list, model, transfer), std::back_inserter(stages));
  }
  if (stages.empty()) {
    refuse(
        settings.attack,
        " needs a gradient, which the model does not give; use --attack square or --transfer-from");
  }
  plan.minimises = std::ranges::all_of(
      stages, [](const Stage& stage) { return stage.attack->minimises_distance(); });
  if (plan.minimises) stages = stages_at(Threat::unbounded(settings.norm), list, model, transfer);
  std::ranges::move(stages, std::back_inserter(plan.stages));

  plan.title = title_of(list, plan, model.has_gradient);
  const Listed& first = list.front();
  plan.standard = list.size() == 1 && first.suite == Version::standard && model.has_gradient;
  if (first.suite && first.options.contains("eot")) {
    plan.standard = false;
    plan.title += "; with eot = " + first.options.at("eot");
  }
}

}  // namespace

Registry<attacks::Attack, Threat>::Blueprint evaluation_defaults(const std::string& attack) {
  auto blueprint = attacks::attacks().find(attack);
  blueprint.fields.set("stop_at_success", true);
  if (attack != "pgd") return blueprint;
  blueprint.fields.set("steps", int64_t{20});
  blueprint.fields.find("step_size")->help =
      "length of a step; if left out, eps / 4, or more below 10 steps";
  return blueprint;
}

Plan make_plan(const Settings& settings, const Diagnosis& model, bool transfer) {
  Doubts doubts;
  Plan plan{"no attack", false, {{"clean"}}};
  auto list = settings.attack.empty() ? std::vector<Listed>() : listed_attacks(settings);
  for (auto& listed : list) {
    if (model.randomised && model.has_gradient && listed.suite == Version::standard)
      listed.suite = Version::rand;
  }
  if (!list.empty()) add_attacks(plan, settings, list, model, transfer);
  plan.warnings = doubts.texts;
  if (model.randomised) {
    plan.draws = settings.draws.value_or(kUsualDraws);
    plan.title += c10::str("; verdicts by the majority of ", plan.draws, " draws");
    plan.warnings.push_back(randomised_warning(plan));
  }
  if (transfer) plan.title += "; transferred from another model, so an upper bound";
  if (settings.precision != nn::Precision::fp32) {
    plan.standard = false;
    plan.title += "; searched in 16 bits, which is not standard";
  }
  return plan;
}

}  // namespace temper::eval
