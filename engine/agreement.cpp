#include <temper/engine/agreement.h>
#include <temper/engine/recipe_reader.h>
#include <temper/store/run_folder.h>

namespace temper::engine {

void check_ranks_agree(dist::Group& group, const Recipe& recipe,
                       const std::string& data_fingerprint) {
  const auto leader =
      parse_stored_recipe(group.broadcast_text(store::stored_text(recipe)), "rank 0's recipe");
  const auto leader_data = group.broadcast_text(data_fingerprint);
  const auto difference = first_difference(recipe, leader,
                                           {"output", "plugins", "data.path", "data.extra",
                                            "data.list", "data.workers", "model.weights"});
  if (!difference.empty()) refuse("the ranks have different recipes: ", difference, " on rank 0");
  if (leader_data != data_fingerprint) {
    refuse("the ranks have different data: ", recipe.data.path, " here is not ", leader.data.path,
           " on rank 0");
  }
  group.barrier();
}

void check_resumable(const train::Checkpoint& state, const Recipe& recipe,
                     const std::string& data_fingerprint) {
  const auto stored = parse_stored_recipe(state.recipe, recipe.output + "'s stored recipe");
  std::vector<std::string> free{
      "output",      "plugins",      "device",     "data.path",        "evaluation.batch_size",
      "checkpoint.", "distributed.", "data.extra", "evaluation.final", "evaluation.final_limit",
      "stop.",       "name",         "data.list",  "data.workers"};
  const int64_t begun = std::ssize(state.history.epochs) + (state.steps > 0 ? 1 : 0);
  if (!recipe.schedule.depends_on_length() && recipe.schedule.epochs >= begun)
    free.emplace_back("optimizer.epochs");
  const auto difference = first_difference(recipe, stored, free);
  if (!difference.empty()) {
    refuse("cannot resume ", recipe.output, ": ", difference,
           " in that run; undo the change, or choose another output");
  }
  if (state.data_fingerprint != data_fingerprint) {
    refuse("cannot resume ", recipe.output, ": the images or labels in ",
           recipe.data.path.empty() ? "the dataset" : recipe.data.path,
           " are not those that it was trained on");
  }
}

}  // namespace temper::engine
