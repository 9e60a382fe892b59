#include <temper/core/error.h>
#include <temper/core/monitor.h>
#include <temper/kernels/gpu_level.h>
#include <temper/python/engine/python.h>

#include <torch/csrc/Exceptions.h>

namespace temper::python {
namespace {

void translate(
    std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param): pybind11's type
  try {
    std::rethrow_exception(thrown);
  } catch (const Stopped& stopped) {
    PyErr_SetString(PyExc_KeyboardInterrupt, stopped.what());
  } catch (RaisedInputError& error) {
    PyErr_Restore(error.raised.type().inc_ref().ptr(), error.raised.value().inc_ref().ptr(),
                  error.raised.trace().inc_ref().ptr());
  } catch (python_error& error) {  // from a backward pass that is written in Python
    error.restore();
  } catch (c10::Error& error) {
    if (auto advice = kernels::advice_for_fault(error); !advice.empty())
      error.add_context(std::move(advice));
    torch::translate_exception_to_python(thrown);
  }
}

}  // namespace

PYBIND11_MODULE(_engine, module) {  // NOLINT: pybind11's expansion
  // The later translator is tried first.
  py::register_local_exception<InputError>(module, "InputError", PyExc_ValueError);
  py::register_local_exception_translator(translate);
  bind_models(module);
  bind_attacks(module);
  register_components();
  provide_pretrained();
  bind_datasets(module);
  bind_results(module);
  bind_calls(module);
}

}  // namespace temper::python
