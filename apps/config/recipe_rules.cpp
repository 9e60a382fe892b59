#include <temper/apps/config/recipe_rules.h>
#include <temper/eval/plan.h>

namespace temper::apps {
namespace {

struct Rules {
  const Recipe& recipe;
  const WhereGiven& where;

  void demand(bool holds, const std::string& key, const std::string& otherwise) const {
    if (!holds) refuse(where(key), where(key).empty() ? "" : ": ", otherwise);
  }

  void attempt(const std::string& key, const std::function<void()>& action) const {
    try {
      action();
    } catch (const InputError& error) {
      demand(false, key, error.what());
    }
  }

  void check_method() const {
    attempt("threat.norm", [&] { Threat::named(recipe.norm); });
    attempt("threat.eps", [&] { recipe.threat(); });
    attempt(where("attack.step_size").empty() ? "attack." : "attack.step_size",
            [&] { recipe.attack.blueprint.build(recipe.threat()); });
    std::shared_ptr<defenses::Defense> defense;
    attempt("defense.", [&] { defense = recipe.build_defense(); });
    for (const auto& [key, value] :
         {std::pair{"data.cutmix", recipe.data.cutmix},
          std::pair{"data.label_smoothing", recipe.data.label_smoothing}}) {
      demand(value == 0 || defense->takes_soft_labels(), key,
             c10::str(recipe.defense.name, " takes no soft labels, and would ignore '", key, "'"));
    }
    demand(recipe.data.extra.empty() == (recipe.data.extra_share == 0), "data.extra",
           "'data.extra', a file of more images, and 'data.extra_share' go together");
    if (recipe.evaluation.attack != "pgd")
      attempt("evaluation.attack", [&] { recipe.build_validating_attack(); });
    if (!recipe.evaluation.final_attack.empty())
      attempt("evaluation.final", [&] { eval::make_plan(recipe.final_settings(), {}, false); });
  }

  void check_model() const {
    const auto& [mean, deviation, per_image] = recipe.normalisation;
    demand(mean.empty() == deviation.empty(), mean.empty() ? "model.std" : "model.mean",
           "'model.mean' and 'model.std' go together");
    demand(mean.empty() || !per_image, "model.per_image",
           "'model.per_image' takes the place of 'model.mean' and 'model.std'");
    demand(!recipe.start.weights.empty() || (recipe.start.pick + recipe.start.zoo).empty(),
           "model.", "'model.pick' and 'model.zoo' describe 'model.weights', which is missing");
  }

  void check_optimizer() const {
    attempt("optimizer.", [&] { recipe.optimizer.blueprint.build({}); });
    const auto& schedule = recipe.schedule;
    const bool stepped = schedule.shape == train::Schedule::Shape::step;
    demand(!stepped || !schedule.milestones.empty(), "optimizer.schedule",
           "the step schedule needs 'optimizer.milestones'");
    demand(stepped || schedule.milestones.empty() || !where("optimizer.schedule").empty(),
           "optimizer.milestones", "'optimizer.milestones' needs schedule = \"step\"");
    const auto options = recipe.optimizer.blueprint.fields.texts();
    demand(schedule.is_cycle() || !options.contains("low_momentum") ||
               !where("optimizer.schedule").empty(),
           "optimizer.low_momentum", "'optimizer.low_momentum' needs a one-cycle schedule");
  }
};

}  // namespace

void check_together(const Recipe& recipe, const WhereGiven& where) {
  const Rules rules{recipe, where};
  rules.check_method();
  rules.check_model();
  rules.check_optimizer();
}

}  // namespace temper::apps
