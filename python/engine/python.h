#pragma once

#include <temper/core/value.h>
#include <temper/defenses/defense.h>
#include <temper/nn/classifier.h>
#include <temper/nn/interceptor.h>
#include <temper/train/recipe.h>

#include <torch/csrc/utils/pybind.h>

/// The extension module `temper._engine`. The engine runs without the GIL, so whatever calls back
/// into Python takes it.
namespace temper::python {

namespace py = pybind11;

/// May be copied and dropped without the GIL.
using Shared = std::shared_ptr<py::object>;
Shared shared(py::object object);

/// A `temper.InputError` on its way through the engine, which keeps its traceback.
struct RaisedInputError : InputError {
  RaisedInputError(const std::string& message, py::error_already_set error)
      : InputError(message), raised(std::move(error)) {}

  py::error_already_set raised;
};

/// Throws what Python has raised, as the engine's own InputError if it is `temper.InputError`.
[[noreturn]] void throw_on(const py::error_already_set& error);

/// Throws Python's exception if Ctrl-C has been pressed.
void check_signals();

/// `live` is a `temper._live.Live`.
std::shared_ptr<nn::Network> live_network(py::object live);
/// The module that a network is, or None if it is not Python's. With `unwraps`, it may also be the
/// one behind a normalisation.
py::object module_of(const std::shared_ptr<nn::Network>& network, bool unwraps = true);

/// Calls Python, with `throw_on` for what it raises. The caller holds the GIL.
template <class... Arguments>
py::object call(const py::handle& function, Arguments&&... arguments) try {
  return function(std::forward<Arguments>(arguments)...);
} catch (const py::error_already_set& error) {
  throw_on(error);
}

/// Settles the recipe's defense "python" as the one that `given`, a `temper._method.Chosen`, holds.
/// Without one, it is the one that its key `code` names. The caller holds the GIL.
void settle_defense(train::Recipe& recipe, const py::object& given);

/// `factory` takes the parameters by name, and returns a `temper._optimizer.Stepper`.
std::shared_ptr<train::Optimizer> python_optimizer(const Shared& factory,
                                                   const train::NamedTensors& parameters);

/// An attack for an evaluation. `function` takes the model's handle and module, the images, the
/// labels and epsilon.
attacks::AttackChoice python_attack(const std::string& name, const Options& options,
                                    py::object function);

/// The engine takes a model's exception for a reason to try another way. While this lives, a
/// KeyboardInterrupt in a model is thrown again by each later pass on this thread.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  std::exception_ptr error;

 private:
  Interruption* outer_;
};

using WithoutGil = py::call_guard<Interruption, py::gil_scoped_release>;

/// For work on a model that the layers of a training pass around it must not take part in.
using Undisturbed = py::call_guard<Interruption, nn::Interceptor::Pause, py::gil_scoped_release>;

void bind_results(py::module_& module);
void bind_models(py::module_& module);
void bind_attacks(py::module_& module);
void register_components();
void provide_pretrained();
void bind_datasets(py::module_& module);
void bind_calls(py::module_& module);

}  // namespace temper::python

/// Python's bool, int, float, str and list, which `temper._calls.plain` makes of anything else.
template <>
struct pybind11::detail::type_caster<temper::Value> {
  PYBIND11_TYPE_CASTER(temper::Value, const_name("Value"));

  bool load(handle source, bool /*convert*/) {
    value.content = source.cast<decltype(value.content)>();
    return true;
  }
  static handle cast(const temper::Value& from, return_value_policy /*policy*/, handle /*parent*/) {
    return pybind11::cast(from.content).release();
  }
};
