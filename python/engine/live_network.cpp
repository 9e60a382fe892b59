#include <temper/core/error.h>
#include <temper/nn/fused/trace.h>
#include <temper/nn/guard.h>
#include <temper/nn/models/network_model.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

thread_local Interruption* newest_interruption = nullptr;

class LiveNetwork final : public nn::Network {
 public:
  explicit LiveNetwork(py::object live) : live_(shared(std::move(live))) {}

  at::Tensor forward(const at::Tensor& images) override {
    auto* interruption = newest_interruption;
    if (interruption && interruption->error) std::rethrow_exception(interruption->error);
    const py::gil_scoped_acquire gil;
    try {
      auto* notes = nn::fused::TraceNotes::current();
      if (!notes)
        return live_->attr("forward")(images, nn::BnStateGuard::active()).cast<at::Tensor>();
      const auto [logits, obstacle, settings] =
          live_->attr("traced")(images, nn::BnStateGuard::active())
              .cast<std::tuple<at::Tensor, std::string, int64_t>>();
      *notes = {obstacle, static_cast<size_t>(settings)};
      return logits;
    } catch (const py::error_already_set& error) {
      if (interruption && !error.matches(PyExc_Exception))
        interruption->error = std::current_exception();
      throw_on(error);
    }
  }

  Submodules submodules() override {
    using Tensors = std::map<std::string, at::Tensor>;
    const py::gil_scoped_acquire gil;
    Submodules layers;
    for (const auto& layer : live_->attr("layers")()) {
      const auto module = shared(layer.attr("module"));
      const auto is_training = [module] {
        const py::gil_scoped_acquire again;
        const py::error_scope pending;  // a guard may ask while an error of autograd's unwinds
        return module->attr("training").cast<bool>();
      };
      const auto set_training = [own = shared(layer.cast<py::object>())](bool on) {
        const py::gil_scoped_acquire again;
        const py::error_scope pending;
        own->attr("set_training")(on);
      };
      layers.push_back({layer.attr("name").cast<std::string>(), is_training, set_training,
                        layer.attr("parameters").cast<Tensors>(),
                        layer.attr("buffers").cast<Tensors>()});
    }
    return layers;
  }

  std::shared_ptr<nn::Network> twin() const override {
    const py::gil_scoped_acquire gil;
    return live_network(call("twin"));
  }

  std::shared_ptr<nn::Network> with_classes(int64_t classes) const override {
    const py::gil_scoped_acquire gil;
    const auto other = call("with_classes", classes);
    return other.is_none() ? nullptr : live_network(other);
  }

  std::map<std::string, std::string> saved_keys() const override {
    const py::gil_scoped_acquire gil;
    return call("saved_keys").cast<std::map<std::string, std::string>>();
  }

  void settle_state() override {
    const py::gil_scoped_acquire gil;
    call("settle_state");
  }

  py::object module() const { return live_->attr("get")(); }

 private:
  template <class... Arguments>
  py::object call(const char* method, const Arguments&... arguments) const {
    return python::call(live_->attr(method), arguments...);
  }

  Shared live_;
};

}  // namespace

Interruption::Interruption() : outer_(std::exchange(newest_interruption, this)) {}
Interruption::~Interruption() { newest_interruption = outer_; }

Shared shared(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

void throw_on(const py::error_already_set& error) {
  if (error.matches(py::module_::import("temper._engine").attr("InputError")))
    throw RaisedInputError(py::str(error.value()).cast<std::string>(), error);
  // The engine can free its graphs, and try again.
  if (error.matches(py::module_::import("torch").attr("OutOfMemoryError")))
    C10_THROW_ERROR(OutOfMemoryError, py::str(error.value()).cast<std::string>());
  throw error;
}

void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

py::object module_of(const std::shared_ptr<nn::Network>& network, bool unwraps) {
  if (const auto wrapper = std::dynamic_pointer_cast<nn::NetworkModel>(network); wrapper && unwraps)
    return module_of(wrapper->network());
  const auto live = std::dynamic_pointer_cast<LiveNetwork>(network);
  return live ? live->module() : py::none();
}

std::shared_ptr<nn::Network> live_network(py::object live) {
  return std::make_shared<LiveNetwork>(std::move(live));
}

}  // namespace temper::python
