// The architecture and the defense through which recipes reach Python's own.
#include <temper/core/generators.h>
#include <temper/defenses/defense.h>
#include <temper/io/weights.h>
#include <temper/nn/models/network_model.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

/// A function of `temper._components`. The caller holds the GIL.
template <class... Arguments>
py::object component(const char* name, Arguments&&... arguments) try {
  return py::module_::import("temper._components")
      .attr(name)(std::forward<Arguments>(arguments)...);
} catch (const py::error_already_set& error) {
  throw_on(error);
}

struct CodeOptions {
  std::string code;

  void visit(Fields& field) { field("code", code, "the function or class, as MODULE:NAME"); }
};

class PythonModel : public nn::NetworkModel {
 public:
  using Options = CodeOptions;

  PythonModel(const nn::ModelSpec& spec, const Options& options)
      : NetworkModel(spec, [code = options.code, classes = spec.classes] {
          const py::gil_scoped_acquire gil;
          return live_network(component("make_model", code, classes));
        }) {}
};

class PythonDefense : public defenses::Defense {
 public:
  using Options = CodeOptions;

  /// Without a `function`, the one that the options name is imported when it is first needed.
  PythonDefense(const defenses::SharedAttack& attack, Options options, Shared function = {})
      : attack_(std::const_pointer_cast<attacks::Attack>(attack)),
        options_(std::move(options)),
        function_(std::move(function)) {}

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    const py::gil_scoped_acquire gil;
    if (!function_) function_ = shared(component("imported", options_.code, "defense"));
    const auto [total, terms] =
        component("loss", *function_, nn::Classifier(model), nn::Batch(batch), attack_)
            .cast<std::pair<at::Tensor, std::map<std::string, at::Tensor>>>();
    for (const auto& [name, values] : terms) log_term(name, values);
    return total;
  }

 private:
  std::shared_ptr<attacks::Attack> attack_;
  Options options_;
  Shared function_;
};

}  // namespace

std::shared_ptr<defenses::Defense> python_defense(const defenses::SharedAttack& attack,
                                                  const Shared& function) {
  return std::make_shared<PythonDefense>(attack, CodeOptions(), function);
}

void register_components() {
  other_generators() = {[](uint64_t seed) {
                          const py::gil_scoped_acquire gil;
                          py::module_::import("temper._generators").attr("seed")(seed);
                        },
                        [] {
                          const py::gil_scoped_acquire gil;
                          const auto generators = py::module_::import("temper._generators");
                          return [restore = shared(generators.attr("restore")),
                                  states = shared(generators.attr("states")())] {
                            const py::gil_scoped_acquire again;
                            (*restore)(*states);
                          };
                        }};
  nn::models().add<PythonModel>(io::kPythonArch, "a torch.nn.Module");
  defenses::defenses().add<PythonDefense>("python", "a loss that is written in Python");
}

}  // namespace temper::python
