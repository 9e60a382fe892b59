// Networks that timm and RobustBench define, for `io::open_model`.

#include <temper/io/open_model.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

/// A function of `temper._pretrained`. The caller holds the GIL.
template <class... Arguments>
py::object pretrained(const char* name, const Arguments&... arguments) {
  return call(py::module_::import("temper._pretrained").attr(name), arguments...);
}

std::pair<nn::Classifier, size_t> from_zoo(const std::vector<io::ZooEntry>& entries,
                                           const std::map<std::string, at::Tensor>& weights,
                                           const at::Tensor& images) {
  std::vector<std::pair<int64_t, std::string>> settings;
  settings.reserve(entries.size());
  for (const auto& entry : entries) settings.emplace_back(entry.classes, entry.threat);
  const py::gil_scoped_acquire gil;
  const auto [live, place] = pretrained("from_zoo", entries.front().name, settings, weights, images)
                                 .cast<std::pair<py::object, size_t>>();
  return {nn::Classifier(live_network(live)), place};
}

io::OpenedModel from_hub(const std::string& name, const at::Tensor& images) {
  const py::gil_scoped_acquire gil;
  const auto [live, arch, classes, preprocessing, sha256, names] =
      pretrained("from_hub", name, images)
          .cast<std::tuple<py::object, std::string, int64_t, Options, std::string,
                           std::vector<std::string>>>();
  return {.classifier = nn::Classifier(live_network(live)),
          .model = nullptr,
          .spec = {arch, classes, 3, images.size(2), images.size(3)},
          .class_names = names,
          .sha256 = sha256,
          .preprocessing = preprocessing};
}

}  // namespace

void provide_pretrained() { io::python_networks() = {from_zoo, from_hub}; }

}  // namespace temper::python
