#include <temper/attacks/attack.h>
#include <temper/attacks/inspection.h>
#include <temper/core/notice.h>
#include <temper/engine/open_model.h>
#include <temper/nn/fused/check.h>
#include <temper/nn/guard.h>
#include <temper/nn/losses.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

using Values = std::vector<double>;

/// A guard that ends when Python says so.
struct HeldGuard {
  std::optional<nn::BnStateGuard> guard;
};

/// Returns the model, its Python module or None, its normalisation, its class names, its
/// preprocessing, its number of classes, its family if it may be a built-in one, and whether its
/// activation is still to be checked.
py::tuple open_file(const std::string& path, const std::variant<at::Tensor, at::Device>& images,
                    const std::string& arch,
                    const std::optional<std::pair<Values, Values>>& normalisation,
                    const std::string& zoo, const std::string& norm, const std::string& pick,
                    bool trust, const std::optional<nn::Classifier>& given) {
  io::ModelRequest request{.path = path,
                           .arch = arch,
                           .zoo = zoo,
                           .norm = norm,
                           .pick = pick,
                           .trust = trust,
                           .options = "",
                           .network = given ? given->network() : nullptr};
  if (normalisation) request.normalisation = {normalisation->first, normalisation->second};
  const auto opened = [&] {
    const py::gil_scoped_release others;
    return std::visit([&](const auto& like) { return engine::open_model(request, like); }, images);
  }();
  std::ranges::for_each(opened.warnings, notice);
  const auto& found = opened.spec.normalisation;
  return py::make_tuple(opened.classifier, module_of(opened.classifier.network()), found.mean,
                        found.std, found.per_image, opened.class_names, opened.preprocessing,
                        opened.spec.classes,
                        opened.classifier.has_fixed_structure() ? opened.spec.family() : "",
                        opened.has_unchecked_activation);
}

}  // namespace

void bind_models(py::module_& module) {
  using nn::Classifier;
  py::class_<Submodule>(module, "Submodule")
      .def_readonly("name", &Submodule::name)
      .def_readonly("parameters", &Submodule::parameters)
      .def_readonly("buffers", &Submodule::buffers)
      .def("is_training", [](const Submodule& layer) { return layer.is_training(); })
      .def("set_training", [](const Submodule& layer, bool on) { layer.set_training(on); });

  py::class_<Classifier>(module, "Classifier")
      .def(py::init([](py::object live) { return Classifier(live_network(std::move(live))); }))
      .def("__call__", &Classifier::operator(), WithoutGil())
      .def("features", &Classifier::features, WithoutGil())
      .def("plain_logits", attacks::plain_logits, WithoutGil())
      .def(
          "predict",
          [](const Classifier& model, const at::Tensor& images) {
            return nn::predict(attacks::plain_logits(model, images));
          },
          WithoutGil())
      .def("for_training", &Classifier::for_training)
      .def("make_room_for_training", &Classifier::make_room_for_training, WithoutGil())
      .def("off_the_fast_path", &Classifier::off_the_fast_path)
      .def(
          "keeps_activations",
          [](const Classifier& model, const at::Tensor& images) {
            const attacks::AttackedModel guarded(model, images, {.fast_path = false});
            return nn::fused::keeps_activations(model, images);
          },
          Undisturbed())
      .def("voting", &Classifier::voting)
      .def("is_randomised", attacks::is_randomised, WithoutGil())
      .def("normalised",
           [](const Classifier& model, const at::Tensor& mean, const at::Tensor& deviation) {
             return model.after(
                 [=](const at::Tensor& images) { return (images - mean) / deviation; });
           })
      .def("submodules", [](const Classifier& model) { return model.network()->submodules(); });

  using nn::fused::FastPath;
  py::class_<FastPath, std::shared_ptr<FastPath>>(module, "FastPath")
      .def_static(
          "of",
          [](const Classifier& model, const at::Tensor& images, bool batch_statistics) {
            const attacks::AttackedModel guarded(
                model, images,
                {batch_statistics ? nn::Statistics::batch : nn::Statistics::eval,
                 /*fast_path=*/false});
            return std::make_shared<FastPath>(model, images.detach().clone());
          },
          Undisturbed())
      .def_property_readonly("obstacle", &FastPath::obstacle)
      .def("__call__", &FastPath::operator(), Undisturbed());

  py::class_<HeldGuard>(module, "Guard")
      .def(py::init<>())
      .def("begin",
           [](HeldGuard& held, const Classifier& model, bool batch_statistics) {
             held.guard.emplace(model,
                                batch_statistics ? nn::Statistics::batch : nn::Statistics::eval);
           })
      .def("end", [](HeldGuard& held) { held.guard.reset(); });

  module.def("name_feature", nn::name_feature);
  module.def("fallback", fallback, WithoutGil());
  module.def("notice", notice, WithoutGil());
  module.def("open_model", open_file);

  module.def("zoo_preprocessing",
             [](const std::string& name) { return io::zoo_entries(name).back().preprocess; });
}

}  // namespace temper::python
