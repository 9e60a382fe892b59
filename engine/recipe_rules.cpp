#include <temper/engine/devices.h>
#include <temper/engine/recipe_rules.h>
#include <temper/eval/plan.h>

namespace temper::engine {
namespace {

bool rises(const std::vector<int64_t>& epochs) {
  return std::ranges::adjacent_find(epochs, std::greater_equal()) == epochs.end();
}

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
    attempt("device", [&] { DeviceChoice::parse(recipe.device); });
    attempt("threat.norm", [&] { Threat::named(recipe.norm); });
    attempt("threat.eps", [&] { recipe.threat(); });
    attempt(where("attack.step_size").empty() ? "attack." : "attack.step_size",
            [&] { recipe.attack.blueprint.build(recipe.threat()); });
    std::shared_ptr<defenses::Defense> defense;
    attempt("defense.", [&] { defense = recipe.build_defense(); });
    for (const auto& [key, value] :
         {std::pair{"data.cutmix", recipe.data.cutmix}, std::pair{"data.mixup", recipe.data.mixup},
          std::pair{"data.label_smoothing", recipe.data.label_smoothing}}) {
      demand(value == 0 || defense->takes_soft_labels(), key,
             c10::str(recipe.defense.name, " takes no soft labels, and would ignore '", key, "'"));
    }
    attempt("data.augmentations", [&] {
      if (std::ranges::any_of(recipe.build_augmentations(2), &data::Transform::mixes) &&
          !defense->takes_soft_labels())
        refuse(recipe.defense.name,
               " takes no soft labels, and so no augmentation that mixes images");
    });
    demand(recipe.phases.size.empty() || plain_name(recipe.defense.name) != "free-at",
           "phases.size",
           "free-at carries a perturbation of one size, so it cannot go with 'phases.size'");
    demand(recipe.data.extra.empty() == (recipe.data.extra_share == 0), "data.extra",
           "'data.extra', a file of more images, and 'data.extra_share' go together");
    if (recipe.evaluation.attack != "pgd")
      attempt("evaluation.attack", [&] { recipe.validating_stage(); });
    if (!recipe.evaluation.final_attack.empty())
      attempt("evaluation.final", [&] { eval::make_plan(recipe.final_settings(), {}, false); });
  }

  void check_phases() const {
    const auto& [milestones, sizes, batch_sizes] = recipe.phases;
    demand(rises(milestones), "phases.milestones", "'phases.milestones' must rise");
    demand(milestones.empty() || !sizes.empty() || !batch_sizes.empty(), "phases.milestones",
           "'phases.milestones' needs 'phases.size' or 'phases.batch_size'");
    for (const auto& [key, count] :
         {std::pair{"phases.size", sizes.size()}, {"phases.batch_size", batch_sizes.size()}}) {
      demand(count == 0 || count == milestones.size() + 1, key,
             c10::str("'", key, "' needs one entry for each of the ", milestones.size() + 1,
                      " phases"));
    }
    demand(batch_sizes.empty() || where("data.batch_size").find("--set") == std::string::npos,
           "data.batch_size", "'phases.batch_size' takes the place of 'data.batch_size'");
    demand(sizes.empty() || recipe.data.resized_crop > 0, "phases.size",
           "'phases.size' needs 'data.resized_crop'");
    demand(recipe.data.extra.empty() || recipe.data.resized_crop == 0, "data.resized_crop",
           "'data.resized_crop' would leave out the images of 'data.extra'");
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
    const bool is_given = recipe.optimizer.name == kGiven;
    if (!is_given) attempt("optimizer.", [&] { recipe.optimizer.blueprint.build({}); });
    demand(!is_given || recipe.gradients.decay_batch_norm, "optimizer.decay_batch_norm",
           "'optimizer.decay_batch_norm' is for a built-in optimizer; give yours groups of "
           "parameters");
    const auto& schedule = recipe.schedule;
    const bool stepped = schedule.shape == train::Schedule::Shape::step;
    demand(!stepped || !schedule.milestones.empty(), "optimizer.schedule",
           "the step schedule needs 'optimizer.milestones'");
    const bool piecewise = schedule.shape == train::Schedule::Shape::piecewise;
    demand(!piecewise || (rises(schedule.milestones) &&
                          schedule.shares.size() == schedule.milestones.size() + 1),
           "optimizer.schedule",
           "the piecewise schedule needs rising 'optimizer.milestones', and one more of "
           "'optimizer.shares'");
    demand(piecewise || schedule.shares.empty() || !where("optimizer.schedule").empty(),
           "optimizer.shares", "'optimizer.shares' needs schedule = \"piecewise\"");
    demand(stepped || schedule.milestones.empty() || !where("optimizer.schedule").empty(),
           "optimizer.milestones", "'optimizer.milestones' needs schedule = \"step\"");
    const auto options = recipe.optimizer.blueprint.fields.values();
    demand(schedule.is_cycle() || !options.contains("low_momentum") ||
               !where("optimizer.schedule").empty(),
           "optimizer.low_momentum", "'optimizer.low_momentum' needs a one-cycle schedule");
  }
};

}  // namespace

void check_together(const Recipe& recipe, const WhereGiven& where) {
  const Rules rules{recipe, where};
  rules.check_method();
  rules.check_phases();
  rules.check_model();
  rules.check_optimizer();
}

}  // namespace temper::engine
