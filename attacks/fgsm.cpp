#include <temper/attacks/fgsm.h>

namespace temper::attacks {
namespace {

PgdOptions as_one_step(const Threat& threat, const FgsmOptions& options) {
  if (options.restarts > 1 && !options.random_start) {
    refuse("FGSM's restarts would all be alike; set random_start too");
  }
  const auto radius = threat.eps() > 0 ? std::optional(threat.eps()) : std::nullopt;
  return {.steps = 1,
          .step_size = options.step_size ? options.step_size : radius,
          .start = options.random_start ? Start::uniform : Start::clean,
          .restarts = options.restarts,
          .batch_norm = options.batch_norm,
          .fast_path = options.fast_path,
          .seed = options.seed,
          .eot = options.eot};
}

Options fgsm_evaluation_defaults(const Options& given, const Threat& /*threat*/) {
  return {{"random_start", given.contains("restarts") && given.at("restarts") != 1}};
}

const bool kFgsmAdded = attacks().add<Fgsm>(
    "fgsm", "the fast gradient sign method: one gradient step", fgsm_evaluation_defaults);

}  // namespace

void FgsmOptions::visit(Fields& field) {
  field("step_size", step_size, "length of the step; eps if left out").above(0);
  field("random_start", random_start, "start at a random point of the ball");
  field("restarts", restarts, "number of runs from new starts; 1 means one run")
      .at_least(1)
      .at_most(1e6);
  field("batch_norm", batch_norm, {"eval", "batch"},
        "the statistics that BatchNorm uses during the attack");
  visit_access(field, fast_path, &eot);
}

Fgsm::Fgsm(const Threat& threat, const Options& options)
    : Pgd(threat, as_one_step(threat, options)) {}

}  // namespace temper::attacks
