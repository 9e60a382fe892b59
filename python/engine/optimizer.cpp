// An optimizer of torch.optim.
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

class PythonOptimizer final : public train::Optimizer {
 public:
  PythonOptimizer(const Shared& factory, const train::NamedTensors& parameters)
      : Optimizer(parameters) {
    const py::gil_scoped_acquire gil;
    stepper_ = shared(call(*factory, parameters));
    takes_closure_ = stepper_->attr("takes_closure").cast<bool>();
  }

  bool takes_closure() const override { return takes_closure_; }
  void step(const train::ScheduleState& now) override { step_with(now, {}); }

  void step_with(const train::ScheduleState& now, const Closure& closure) override {
    const py::gil_scoped_acquire gil;
    call(stepper_->attr("step"), now.rate,
         py::cpp_function(closure, py::call_guard<py::gil_scoped_release>()));
  }

  void end_epoch(double loss, double accuracy) override {
    const py::gil_scoped_acquire gil;
    call(stepper_->attr("end_epoch"), loss, accuracy);
  }

  Options settings() const override {
    const py::gil_scoped_acquire gil;
    return call(stepper_->attr("settings")).cast<Options>();
  }

  std::string save() const override {
    const py::gil_scoped_acquire gil;
    return call(stepper_->attr("save")).cast<std::string>();
  }

  void load(const std::string& saved) override {
    const py::gil_scoped_acquire gil;
    call(stepper_->attr("load"), py::bytes(saved));
  }

 private:
  Shared stepper_;
  bool takes_closure_ = false;
};

}  // namespace

std::shared_ptr<train::Optimizer> python_optimizer(const Shared& factory,
                                                   const train::NamedTensors& parameters) {
  return std::make_shared<PythonOptimizer>(factory, parameters);
}

}  // namespace temper::python
