#include <temper/attacks/apgd.h>
#include <temper/attacks/autoattack.h>
#include <temper/attacks/cascade.h>
#include <temper/attacks/fgsm.h>
#include <temper/core/generators.h>
#include <temper/defenses/defense.h>
#include <temper/engine/generator_lease.h>
#include <temper/python/engine/python.h>

#include <ATen/ATen.h>

namespace temper::python {
namespace {

using attacks::Attack;

/// Another objective, which looks for Ctrl-C at each step, since the fast path runs no Python.
struct Interruptible final : attacks::Objective {
  explicit Interruptible(const Objective& inner) : inner(inner) {}

  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override {
    check_signals();
    return inner(logits, batch, clean_logits);
  }
  bool compares_with_clean() const override { return inner.compares_with_clean(); }

  bool separable() const override { return inner.separable(); }
  const Objective& inner;
};

const attacks::Objective& objective_named(const std::string& name) {
  static const attacks::CrossEntropy cross_entropy;
  static const attacks::KlFromClean divergence;
  static const attacks::Margin margin;
  if (name == "ce") return cross_entropy;
  if (name == "kl") return divergence;
  if (name != "margin") refuse("the objective is '", name, "', but must be 'ce', 'kl' or 'margin'");
  return margin;
}

/// A function of the model's output and of the samples' rows, which stand in the labels' place.
struct PythonObjective final : attacks::Objective {
  explicit PythonObjective(Shared function) : function(std::move(function)) {}

  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& /*clean_logits*/) const override {
    const py::gil_scoped_acquire gil;
    return call(*function, logits, batch.labels).cast<at::Tensor>();
  }
  bool classifies() const override { return false; }

  Shared function;
};

struct PythonAttack final : Attack {
  PythonAttack(const Threat& threat, Shared function)
      : Attack(threat, {.fast_path = false}, 0), function(std::move(function)) {}

  kernels::StepResult search(const attacks::AttackedModel& attacked, const nn::Batch& batch,
                             const attacks::Objective& /*objective*/, kernels::RngKey rng,
                             const at::Tensor& samples) const override {
    const engine::GeneratorLease generators;
    seed_generators((rng / samples[0].item<int64_t>()).key());
    // The function calls the model by ways that cannot be seen from here.
    attacked.add_passes(at::arange(batch.size()), at::full({batch.size()}, NAN, at::kDouble));
    const auto& model = attacked.model();
    const py::gil_scoped_acquire gil;
    const auto module =
        model.preparation_id() == 0 ? module_of(model.network(), /*unwraps=*/false) : py::none();
    return {
        call(*function, model, module, batch.images.clone(), batch.labels.clone(), threat().eps())
            .cast<at::Tensor>(),
        {}};
  }

  Shared function;
};

/// `objective` is a name, or a function for a `PythonObjective`.
at::Tensor perturb(const Attack& attack, const nn::Classifier& model, const nn::Batch& batch,
                   const py::object& objective) {
  const auto name = py::isinstance<py::str>(objective) ? objective.cast<std::string>() : "";
  const PythonObjective own(shared(objective));
  const Interruption interruption;
  const nn::Interceptor::Pause undisturbed;
  const py::gil_scoped_release others;
  if (name.empty()) return attack(model, batch, own);
  // On a GPU the steps are one CUDA Graph, which is soon over.
  if (!batch.images.is_cpu()) return attack(model, batch, objective_named(name));
  return attack(model, batch, Interruptible(objective_named(name)));
}

/// Takes the samples that are `robust` through the attacks, each on those that are left. Returns
/// the images with each confirmed adversarial example in its place, and which are still robust.
std::pair<at::Tensor, at::Tensor> cascade(const std::vector<std::shared_ptr<Attack>>& stages,
                                          const nn::Classifier& model, const nn::Batch& all,
                                          const at::Tensor& robust, int64_t batch_size,
                                          at::Device device) {
  if (batch_size < 1) refuse("the batch size is ", batch_size, ", but must be at least 1");
  const c10::InferenceMode writable(false);
  const auto fetch = [&](const at::Tensor& rows) {
    auto batch = all.select(rows);
    batch.images = batch.images.to(device);
    return batch;
  };
  attacks::SampleResults results(all.size(), all.images.clone());
  const auto broken = results.column(&attacks::SampleResult::broken).copy_(~robust);
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    attacks::Cascade{model, fetch, batch_size}.run_stage(stages[stage].get(),
                                                         results.awaiting(stage), results,
                                                         [](double /*done*/) { check_signals(); });
  }
  return {results.images(), (broken == 0).to(robust.device())};
}

std::vector<std::pair<std::string, Options>> autoattack_stages(const std::string& version,
                                                               const std::string& norm) {
  std::vector<std::pair<std::string, Options>> stages;
  for (const auto& [name, options, build] :
       stages_of(version == "rand" ? attacks::Version::rand : attacks::Version::standard,
                 Threat::named(norm).ball()))
    stages.emplace_back(name, options);
  return stages;
}

}  // namespace

attacks::AttackChoice python_attack(const std::string& name, const Options& options,
                                    py::object function) {
  return {name, options, [own = shared(std::move(function))](const Threat& threat) {
            return std::make_shared<PythonAttack>(threat, own);
          }};
}

void bind_attacks(py::module_& module) {
  py::class_<nn::Batch>(module, "Batch")
      .def(py::init([](const at::Tensor& images, const at::Tensor& labels,
                       const std::optional<at::Tensor>& targets, uint64_t seed,
                       const at::Tensor& samples) {
        return nn::Batch{images, labels, targets.value_or(at::Tensor()),
                         nn::DrawKey{seed, 0, samples}};
      }))
      .def_readonly("images", &nn::Batch::images)
      .def_readwrite("labels", &nn::Batch::labels)
      .def_readwrite("radii", &nn::Batch::radii)
      .def_readwrite("mixture", &nn::Batch::mixture)
      .def_readwrite("start", &nn::Batch::start)
      .def_property_readonly("samples",
                             [](const nn::Batch& batch) { return batch.key.value().samples; })
      .def_property_readonly("epoch",
                             [](const nn::Batch& batch) { return batch.key.value().epoch; })
      .def("like", [](const nn::Batch& batch, const at::Tensor& images, const at::Tensor& labels,
                      uint64_t draw) {
        nn::Batch other{.images = images, .labels = labels, .key = batch.key};
        auto& key = other.key.value();
        key.seed += draw << 32;
        // A loss may attack a part of its batch, or more images than that has.
        const auto places = at::arange(images.size(0), key.samples.options());
        if (const int64_t count = key.samples.numel(); count > 0 && count != places.numel())
          key.samples = key.samples.index({places % count}) +
                        at::floor_divide(places, count) * (int64_t{1} << 32);
        return other;
      });

  py::class_<Attack, std::shared_ptr<Attack>>(module, "Attack")
      .def(py::init(
          [](const std::string& name, const std::string& norm, double eps, const Options& options) {
            return attacks::attacks()
                .find(name, options)
                .build(eps == HUGE_VAL ? Threat::unbounded(norm) : Threat::named(norm, eps));
          }))
      .def("perturb", perturb)
      .def_property_readonly("takes_any_objective", [](const Attack& attack) {
        const auto& kind = typeid(attack);
        return kind == typeid(attacks::Pgd) || kind == typeid(attacks::Fgsm) ||
               kind == typeid(attacks::Apgd);
      });
  module.def("cascade", cascade, Undisturbed());
  module.def("autoattack_stages", autoattack_stages);

  module.def(
      "loss",
      [](const std::string& defense, const Options& options, const std::shared_ptr<Attack>& attack,
         const nn::Classifier& model, const nn::Batch& batch) {
        return defenses::defenses().find(defense, options).build(attack)->loss(model, batch);
      },
      Undisturbed());
}

}  // namespace temper::python
