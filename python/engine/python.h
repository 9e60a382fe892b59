#pragma once

#include <temper/core/value.h>
#include <temper/defenses/defense.h>
#include <temper/nn/classifier.h>

#include <torch/csrc/utils/pybind.h>

/// The extension module `temper._engine`. The engine runs without the GIL, so whatever calls back
/// into Python takes it.
namespace temper::python {

namespace py = pybind11;

/// May be copied and dropped without the GIL.
using Shared = std::shared_ptr<py::object>;
Shared shared(py::object object);

/// Throws what Python has raised, as the engine's own InputError if it is `temper.InputError`.
[[noreturn]] void throw_on(const py::error_already_set& error);

/// Throws Python's exception if Ctrl-C has been pressed.
void check_signals();

/// `live` is a `temper._live.Live`.
std::shared_ptr<nn::Network> live_network(py::object live);
/// The module that a network is or wraps, or None if it is not Python's.
py::object module_of(const std::shared_ptr<nn::Network>& network);

std::shared_ptr<defenses::Defense> python_defense(const defenses::SharedAttack& attack,
                                                  const Shared& function);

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
