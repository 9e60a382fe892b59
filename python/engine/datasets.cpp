#include <temper/apps/process/terminal.h>
#include <temper/data/sources/arrays.h>
#include <temper/data/subset.h>
#include <temper/engine/context.h>
#include <temper/python/engine/python.h>

namespace temper::python {
namespace {

using Names = std::vector<std::string>;

/// Images that a Python function reads when they are needed.
struct FetchedImages final : data::ImageSet {
  FetchedImages(Shared function, at::Tensor labels, Names names, std::optional<uint64_t> draws)
      : function(std::move(function)),
        all_labels(std::move(labels)),
        names(std::move(names)),
        draws(draws) {}

  at::Tensor labels() const override { return all_labels; }
  Names class_names() const override { return names; }
  at::Tensor fetch(const at::Tensor& indices) const override {
    const py::gil_scoped_acquire gil;
    return call(*function, indices, draws).cast<at::Tensor>();
  }
  std::shared_ptr<const ImageSet> redrawn(uint64_t key) const override {
    return draws ? std::make_shared<FetchedImages>(function, all_labels, names, key) : nullptr;
  }

  Shared function;
  at::Tensor all_labels;
  Names names;
  /// The key of its random transforms, if it has any.
  std::optional<uint64_t> draws;
};

/// `images` is a tensor of them all, or a function from indices and a key to those images.
data::Dataset make_dataset(const std::variant<at::Tensor, py::function>& images,
                           const at::Tensor& labels, const Names& classes, const std::string& name,
                           const std::optional<at::Tensor>& rows, bool has_labels, bool is_random) {
  const auto numbers = data::labels_of(labels, name);
  const auto* all = std::get_if<at::Tensor>(&images);
  auto dataset = all ? data::Dataset(*all, numbers, classes)
                     : data::Dataset::of(std::make_shared<FetchedImages>(
                           shared(std::get<py::function>(images)), numbers, classes,
                           is_random ? std::optional<uint64_t>(0) : std::nullopt));
  dataset.origins = {name};
  dataset.provenance.has_labels = has_labels;
  dataset.provenance.rows = rows.value_or(at::Tensor());
  return dataset.checked(name);
}

}  // namespace

void bind_datasets(py::module_& module) {
  py::class_<data::Dataset>(module, "Dataset")
      .def(py::init(&make_dataset))
      .def_property_readonly("has_labels",
                             [](const data::Dataset& own) { return own.provenance.has_labels; })
      .def("fingerprint", &data::Dataset::fingerprint, WithoutGil());
  module.def(
      "read_test_set",
      [](const std::string& name, const std::string& path) {
        apps::Terminal terminal(true);
        const auto found = data::obtain(name, path, {}, engine::download_progress(terminal))
                               .read(data::Split::test);
        if (!found) refuse(path, " has no test set");
        return std::pair(found->fetch(0, found->size()), found->labels);
      },
      WithoutGil());
  module.def("labels_of", data::labels_of);
  module.def("is_sorted_by_class", data::is_sorted_by_class);
  module.def("rows_from_all_classes", data::rows_from_all_classes);
  module.def(
      "obtain_dataset",
      [](const std::string& name, const std::string& path) {
        apps::Terminal terminal(true);
        return data::obtain(name, path, {}, engine::download_progress(terminal)).folder.string();
      },
      WithoutGil());
}

}  // namespace temper::python
