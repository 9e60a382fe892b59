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
  FetchedImages(py::object function, at::Tensor labels, Names names)
      : function(shared(std::move(function))),
        all_labels(std::move(labels)),
        names(std::move(names)) {}

  at::Tensor labels() const override { return all_labels; }
  Names class_names() const override { return names; }
  at::Tensor fetch(const at::Tensor& indices) const override {
    const py::gil_scoped_acquire gil;
    try {
      return (*function)(indices).cast<at::Tensor>();
    } catch (const py::error_already_set& error) {
      throw_on(error);
    }
  }

  Shared function;
  at::Tensor all_labels;
  Names names;
};

/// `images` is a tensor of them all, or a function from indices to those images.
data::Dataset make_dataset(const std::variant<at::Tensor, py::function>& images,
                           const at::Tensor& labels, const Names& classes, const std::string& name,
                           const std::optional<at::Tensor>& rows) {
  const auto numbers = data::labels_of(labels, name);
  const auto* all = std::get_if<at::Tensor>(&images);
  auto dataset = all ? data::Dataset(*all, numbers, classes)
                     : data::Dataset::of(std::make_shared<FetchedImages>(
                           std::get<py::function>(images), numbers, classes));
  dataset.origins = {name};
  dataset.provenance.rows = rows.value_or(at::Tensor());
  return dataset.checked(name);
}

}  // namespace

void bind_datasets(py::module_& module) {
  py::class_<data::Dataset>(module, "Dataset").def(py::init(&make_dataset));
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
