#include <temper/attacks/autoattack.h>
#include <temper/attacks/smoothing.h>
#include <temper/core/notice.h>
#include <temper/eval/plan.h>

#include <c10/util/overloaded.h>

#include <set>
#include <span>

namespace temper::eval {
namespace {

using attacks::Version;

const std::map<std::string, Version> kSuites{{"autoattack", Version::standard},
                                             {"rand", Version::rand},
                                             {"fast", Version::fast},
                                             {kTriage, Version::standard}};

constexpr int64_t kUsualDraws = 21;

/// One entry of the list of attacks.
struct Listed {
  std::string name;
  std::optional<Version> suite = {};
  Options options = {};
  decltype(AttackChoice::build) build = {};
  /// Whether rounds come first, and decide which samples the suite gets.
  bool triages = false;

  /// Takes its own of the `given` options, and adds their keys to `used`.
  void take_options(const Options& given, bool is_alone, std::set<std::string>& used) {
    int64_t eot = 1;
    auto own =
        suite ? Registry<attacks::Attack, Threat>::Blueprint() : attacks::attacks().find(name);
    if (suite) own.fields("eot", eot, "").at_least(1);
    for (const auto& [key, value] : given) {
      if (key.starts_with(name + ".")) {
        options[key.substr(name.size() + 1)] = value;
      } else if (own.fields.contains(key) || (is_alone && !suite)) {
        options.try_emplace(key, value);
      } else {
        continue;
      }
      used.insert(key);
    }
    own.fields.assign(options, name);
    const auto typed = own.fields.values();
    for (auto& [key, value] : options) value = typed.at(key);
  }
};

std::vector<Listed> listed_attacks(const Settings& settings) {
  auto known = attacks::attacks().names();
  std::ranges::copy(suite_names(), std::back_inserter(known));
  const auto names = split(settings.attack_names());
  const auto given = settings.all_attack_options();
  std::set<std::string> used;
  std::vector<Listed> list;
  for (const auto& name : names) {
    if (const auto own = std::ranges::find(settings.attacks, name, &AttackChoice::name);
        own != settings.attacks.end() && own->build) {
      list.push_back({name, {}, own->options, own->build});
      for (const auto& option : own->options)
        used.insert((names.size() > 1 ? name + "." : "") + option.first);
      continue;
    }
    if (std::ranges::count(known, name) == 0)
      refuse("unknown attack '", name, "'; ", suggest(name, known));
    if (std::ranges::count(names, name) > 1) refuse("the list of attacks has ", name, " twice");
    Listed& entry = list.emplace_back(Listed{name});
    if (kSuites.contains(name)) entry.suite = kSuites.at(name);
    entry.triages = name == kTriage;
    entry.take_options(given, names.size() == 1, used);
  }
  for (const auto& [key, value] : given) {
    if (used.contains(key)) continue;
    refuse(settings.attack_names(), " would ignore attack.", key,
           "; leave it out, or choose another attack");
  }
  return list;
}

/// `averages` makes EOT the default.
Stage make_stage(AttackChoice choice, const Threat& threat, bool averages, bool transfer) {
  auto& [name, options, build] = choice;
  const auto own = attacks::attacks().find(name).fields;
  if (averages && own.contains("eot")) options.try_emplace("eot", attacks::kEotPasses);
  // The first point beyond one model's boundary is seldom beyond another's.
  if ((transfer || averages || !threat.is_bounded()) && own.contains("stop_at_success"))
    options.try_emplace("stop_at_success", false);
  const auto blueprint = for_evaluation(name, threat, options);
  Stage stage{name, blueprint.build(threat), blueprint.fields.values()};
  if (transfer && !stage.attack->transfers())
    refuse(name, " stops at the boundary, so its images do not transfer; use PGD, FGSM or an APGD");
  if (averages && stage.attack->minimises_distance())
    refuse(name, " looks for the boundary, which a randomised model does not have; use rand");
  return stage;
}

std::string randomised_warning(const Plan& plan) {
  int64_t passes = 0;
  for (const auto& stage : plan.stages) {
    if (stage.options.contains("eot")) passes = std::stoll(stage.options.at("eot").text());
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
  std::vector<std::string> names;
  if (!plan.triages.empty()) {
    std::ranges::transform(list, std::back_inserter(names), &Listed::name);
    return join(names, ", then ") + ", not standard AutoAttack";
  }
  const auto version = list.size() == 1 && has_gradient ? list.front().suite : std::nullopt;
  if (version == Version::standard) return "AutoAttack, standard version";
  if (version == Version::rand) return "AutoAttack, version for randomised models";
  if (version == Version::fast) return "fast: the two APGDs alone, not standard AutoAttack";
  bool uses_gradient = false;
  for (const auto& stage : std::span(plan.stages).subspan(1)) {
    if (std::ranges::count(names, stage.name) == 0) names.push_back(stage.name);
    uses_gradient = uses_gradient || stage.attack->needs_gradient();
  }
  return join(names, plan.minimises ? " and " : ", then ") + (names.size() == 1 ? " alone" : "") +
         ", not standard AutoAttack" + (plan.minimises ? "; by the least distance found" : "") +
         (uses_gradient ? "" : "; an upper bound, found without gradients");
}

/// Adds triage's rounds to the plan, and returns the attacks that follow them.
std::vector<AttackChoice> add_rounds(Plan& plan, const Threat& threat, const Listed& listed,
                                     int64_t classes) {
  const auto closeness = std::make_shared<attacks::Closeness>();
  const int64_t eot = listed.options.contains("eot") ? *listed.options.at("eot").as<int64_t>() : 1;
  for (const auto& round : attacks::TriageRound::plans(classes)) {
    plan.stages.push_back({round.name,
                           std::make_shared<attacks::TriageRound>(threat, round, closeness, eot),
                           {{"least_closeness", round.least_closeness},
                            {"runs", round.runs},
                            {"steps", round.steps}}});
  }
  plan.triages.emplace_back(plan.stages.size(), closeness);
  return Triage::stages(threat);
}

void add_stages(Plan& plan, const Threat& threat, const std::vector<Listed>& list,
                const Diagnosis& model, bool transfer) {
  for (const auto& listed : list) {
    if (listed.build) {
      plan.stages.push_back({listed.name, listed.build(threat), listed.options});
      continue;
    }
    const bool averages = model.randomised || listed.suite == Version::rand;
    for (auto choice : listed.triages ? add_rounds(plan, threat, listed, model.classes)
                       : listed.suite ? stages_of(*listed.suite, threat.ball())
                                      : std::vector{AttackChoice{listed.name}}) {
      const auto own = attacks::attacks().find(choice.name).fields;
      for (const auto& [key, value] : listed.options) {
        if (own.contains(key)) choice.options[key] = value;
      }
      auto stage = make_stage(choice, threat, averages, transfer);
      if (model.has_gradient || !stage.attack->needs_gradient())
        plan.stages.push_back(std::move(stage));
    }
  }
}

void add_attacks(Plan& plan, const Settings& settings, const std::vector<Listed>& list,
                 const Diagnosis& model, bool transfer) {
  for (const Threat& threat : plan.threats = settings.threats)
    add_stages(plan, threat, list, model, transfer);
  if (plan.stages.size() == 1) {
    refuse(settings.attack_names(),
           " needs a gradient, which the model does not give; use an attack that needs none, such "
           "as square, or transfer from another model");
  }
  plan.minimises = std::ranges::all_of(std::span(plan.stages).subspan(1), [](const Stage& stage) {
    return stage.attack->minimises_distance();
  });
  if (plan.minimises) {
    plan.stages.resize(1);
    add_stages(plan, plan.threats.front().without_bound(), list, model, transfer);
  }
  plan.title = title_of(list, plan, model.has_gradient);
  const Listed& first = list.front();
  plan.standard =
      list.size() == 1 && first.suite == Version::standard && model.has_gradient && !first.triages;
  if (first.suite && first.options.contains("eot")) {
    plan.standard = false;
    plan.title += "; with eot = " + first.options.at("eot").text();
  }
}

Plan smoothing_plan(const Settings& settings, const Diagnosis& model) {
  attacks::SmoothedPgdOptions options;
  Fields fields;
  options.visit(fields);
  fields.assign(settings.all_attack_options(), kSmoothedPgd);
  Plan plan{"the smoothed classifier, certified and then attacked by PGD", false, {{"clean"}}};
  for (const Threat& threat : plan.threats = settings.threats) {
    plan.stages.push_back(
        {kSmoothedPgd,
         std::make_shared<attacks::SmoothedPgd>(threat, settings.smoothing.value().sigma, options),
         fields.values()});
  }
  if (model.randomised) {
    plan.warnings.emplace_back(
        "the model is randomised, so each draw takes a pass of its own, which is slow; if it "
        "should not be random, dropout may have been left on");
  }
  return plan;
}

}  // namespace

Registry<attacks::Attack, Threat>::Blueprint for_evaluation(const std::string& attack,
                                                            const Threat& threat,
                                                            const Options& given) {
  auto typed = attacks::attacks().find(attack, given).fields.values();
  std::erase_if(typed, [&](const auto& option) { return !given.contains(option.first); });
  auto blueprint = attacks::attacks().find(attack);
  blueprint.fields.set("stop_at_success", true);
  blueprint.fields.assign(attacks::attacks().evaluation_defaults(attack, typed, threat), attack);
  blueprint.fields.assign(typed, attack);
  return blueprint;
}

std::vector<std::string> suite_names() {
  const auto names = std::views::keys(kSuites);
  return {names.begin(), names.end()};
}

Plan make_plan(const Settings& settings, const Diagnosis& model, bool transfer) {
  if (settings.smoothing) return smoothing_plan(settings, model);
  const WarningCollector collected;
  Plan plan{"no attack", false, {{"clean"}}};
  auto list = settings.threats.empty() ? std::vector<Listed>() : listed_attacks(settings);
  std::string instead;
  for (auto& listed : list) {
    if (model.randomised && model.has_gradient && listed.suite == Version::standard)
      listed.suite = Version::rand;
    if (listed.triages && transfer)
      refuse(
          "triage stops at the boundary, so its images do not transfer; use PGD, FGSM or an APGD");
    // Closeness means nothing on such a model.
    if (listed.triages && (model.randomised || !model.warnings.empty())) {
      listed.triages = false;
      instead =
          c10::str("; in place of triage, since ",
                   model.randomised ? "the model is randomised" : "the gradients look masked");
    }
  }
  if (!list.empty()) add_attacks(plan, settings, list, model, transfer);
  plan.title += instead;
  plan.warnings = collected.texts;
  if (model.randomised) {
    plan.draws = settings.draws.value_or(kUsualDraws);
    plan.title += c10::str("; verdicts by the majority of ", plan.draws, " draws");
    plan.warnings.push_back(randomised_warning(plan));
  }
  if (transfer) plan.title += "; transferred from another model, so an upper bound";
  if (settings.autocast() != nn::Precision::fp32) {
    plan.standard = false;
    plan.title += "; searched in 16 bits, which is not standard";
  }
  return plan;
}

}  // namespace temper::eval
