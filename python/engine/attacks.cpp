#include <temper/attacks/cascade.h>
#include <temper/defenses/defense.h>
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

at::Tensor perturb(const Attack& attack, const nn::Classifier& model, const nn::Batch& batch,
                   const std::string& objective) {
  // On a GPU the steps are one CUDA Graph, which is soon over.
  if (!batch.images.is_cpu()) return attack(model, batch, objective_named(objective));
  return attack(model, batch, Interruptible(objective_named(objective)));
}

/// The images, with each confirmed adversarial example in its place, and which those are.
std::pair<at::Tensor, at::Tensor> search(const Attack& attack, const nn::Classifier& model,
                                         const nn::Batch& all, int64_t batch_size,
                                         at::Device device) {
  if (batch_size < 1) refuse("the batch size is ", batch_size, ", but must be at least 1");
  const c10::InferenceMode writable(false);
  const auto fetch = [&](const at::Tensor& rows) {
    auto batch = all.select(rows);
    batch.images = batch.images.to(device);
    return batch;
  };
  attacks::SampleResults results(all.size(), all.images.clone());
  attacks::Cascade{model, fetch, batch_size}.run_stage(&attack, at::arange(all.size()), results,
                                                       [](double /*done*/) { check_signals(); });
  return {results.images(), results.column(&attacks::SampleResult::broken) != 0};
}

}  // namespace

void bind_attacks(py::module_& module) {
  py::class_<nn::Batch>(module, "Batch")
      .def(py::init([](const at::Tensor& images, const at::Tensor& labels,
                       const std::optional<at::Tensor>& targets, uint64_t seed,
                       const at::Tensor& samples) {
        return nn::Batch{images, labels, targets.value_or(at::Tensor()),
                         nn::DrawKey{seed, 0, samples}};
      }))
      .def_readonly("images", &nn::Batch::images)
      .def_readonly("labels", &nn::Batch::labels)
      .def("like", [](const nn::Batch& batch, const at::Tensor& images, const at::Tensor& labels,
                      uint64_t draw) {
        nn::Batch other{.images = images, .labels = labels, .key = batch.key};
        other.key.value().seed += draw << 32;
        return other;
      });

  py::class_<Attack, std::shared_ptr<Attack>>(module, "Attack")
      .def(py::init([](const std::string& name, const std::string& norm, double eps,
                       const OptionTexts& options) {
        return attacks::attacks()
            .find(name, options)
            .build(eps == HUGE_VAL ? Threat::unbounded(norm) : Threat::named(norm, eps));
      }))
      .def("perturb", perturb, WithoutGil())
      .def("search", search, WithoutGil());

  module.def(
      "loss",
      [](const std::string& defense, const OptionTexts& options,
         const std::shared_ptr<Attack>& attack, const nn::Classifier& model,
         const nn::Batch& batch) {
        return defenses::defenses().find(defense, options).build(attack)->loss(model, batch);
      },
      WithoutGil());
}

}  // namespace temper::python
