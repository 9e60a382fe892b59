// The architecture and the defense through which recipes reach Python's own.
#include <temper/core/generators.h>
#include <temper/defenses/defense.h>
#include <temper/io/weights.h>
#include <temper/nn/models/network_model.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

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
          return live_network(
              call(py::module_::import("temper._components").attr("make_model"), code, classes));
        }) {}
};

}  // namespace

void register_components() {
  other_generators() = {
      [](uint64_t seed) {
        const py::gil_scoped_acquire gil;
        py::module_::import("temper._generators").attr("seed")(seed);
      },
      [] {
        const py::gil_scoped_acquire gil;
        const auto generators = py::module_::import("temper._generators");
        return [restore = shared(generators.attr("restore")),
                states = shared(generators.attr("states")())] {
          const py::gil_scoped_acquire again;
          const py::error_scope pending;  // an error of autograd's may be unwinding
          (*restore)(*states);
        };
      }};
  nn::models().add<PythonModel>(io::kPythonArch, "a torch.nn.Module");
  train::python_defense_importer() = [](train::Recipe& recipe) {
    const py::gil_scoped_acquire gil;
    settle_defense(recipe, py::none());
  };
}

}  // namespace temper::python
