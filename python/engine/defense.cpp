// A defense that is written in Python.
#include <temper/nn/models/network_model.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

using Tensors = std::map<std::string, at::Tensor>;

class PythonDefense final : public defenses::Defense {
 public:
  /// `factory` makes a `temper._method.Method`.
  PythonDefense(const defenses::SharedAttack& attack, Shared factory)
      : attack_(std::const_pointer_cast<attacks::Attack>(attack)), factory_(std::move(factory)) {}

  void prepare(const defenses::Setup& setup) override {
    const py::gil_scoped_acquire gil;
    method_ = shared(call(*factory_, setup.options.device()));
    parameters_ = method_->attr("parameters").cast<Tensors>();
    for (const auto& [name, buffer] : method_->attr("buffers").cast<Tensors>())
      kept_[name] = {buffer.data(), false};
  }

  at::Tensor loss(const nn::Classifier& model, const nn::Batch& batch) override {
    const py::gil_scoped_acquire gil;
    const auto own = std::dynamic_pointer_cast<nn::NetworkModel>(model.network());
    const auto module = module_of(model.network());
    py::object result;
    const auto compute = [&](const nn::Batch& samples) {
      result = call(method_->attr("loss"), nn::Classifier(model), module, nn::Batch(samples),
                    attack_, steps_taken_);
    };
    if (own && !module.is_none() && method_->attr("takes_module").cast<bool>()) {
      method_->attr("normalisation") =
          py::make_tuple(own->spec().normalisation.mean, own->spec().normalisation.std,
                         own->spec().normalisation.per_image);
      // A rank without samples still needs a graph to every weight, and few networks take none.
      const auto samples = batch.size() > 0 ? batch : stand_ins_for(batch);
      model.around_passes(samples.images, [&] {
        const auto watch = own->watch_batch_norm(/*padded=*/batch.size() == 0);
        compute(samples);
      });
    } else {
      compute(batch);
    }
    const auto [total, terms] = result.cast<std::pair<at::Tensor, Tensors>>();
    for (const auto& [name, values] : terms) log_term(name, values);
    return total;
  }

  void begin_step(int64_t steps_taken) override { steps_taken_ = steps_taken; }
  Tensors parameters() const override { return parameters_; }
  const std::map<std::string, Kept>& kept_state() const override { return kept_; }

  void settle_state() override {
    const py::gil_scoped_acquire gil;
    call(method_->attr("settle_state"));
  }

  std::string save() const override {
    const py::gil_scoped_acquire gil;
    return call(method_->attr("save")).cast<std::string>();
  }

  void load(const std::string& saved) override {
    const py::gil_scoped_acquire gil;
    call(method_->attr("load"), py::bytes(saved));
  }

 private:
  static nn::Batch stand_ins_for(nn::Batch batch) {
    constexpr int64_t kCount = 2;
    auto sizes = batch.images.sizes().vec();
    sizes[0] = kCount;
    batch.images =
        at::linspace(0, 1, c10::multiply_integers(sizes), batch.images.options()).view(sizes);
    batch.labels = at::zeros({kCount}, batch.labels.options());
    batch.key.value().samples = batch.labels.clone();
    batch.radii.reset();
    return batch;
  }

  std::shared_ptr<attacks::Attack> attack_;
  Shared factory_;
  Shared method_;
  Tensors parameters_;
  std::map<std::string, Kept> kept_;
  int64_t steps_taken_ = 0;
};

}  // namespace

void settle_defense(train::Recipe& recipe, const py::object& given) {
  const auto [factory, options] = call(py::module_::import("temper._method").attr("settled"), given,
                                       recipe.defense.blueprint.fields.values())
                                      .cast<std::pair<py::object, Options>>();
  recipe.defense.settle(options, [made = shared(factory)](const defenses::SharedAttack& attack) {
    return std::make_shared<PythonDefense>(attack, made);
  });
}

}  // namespace temper::python
