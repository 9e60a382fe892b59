#include <temper/apps/reports/data_summary.h>
#include <temper/core/text.h>

#include <ATen/ATen.h>

namespace temper::apps {

io::OrderedJson data_summary(const data::Dataset& dataset) {
  constexpr int64_t kMostOnDemand = 64;
  const auto [low, high] =
      dataset.fetch(0, dataset.on_demand ? kMostOnDemand : dataset.size()).aminmax();
  return {{"files", dataset.origins},
          {"count", dataset.size()},
          {"shape", dataset.image_sizes()},
          {"range", {low.item<int>(), high.item<int>()}},
          {"classes", dataset.class_names}};
}

Rows data_rows(const io::OrderedJson& summary) {
  constexpr size_t kMostClasses = 12;
  std::vector<std::string> classes;
  for (const auto& name : summary["classes"])
    classes.push_back(c10::str(classes.size(), " = ", name.get<std::string>()));
  return {{"files", some_of(summary["files"])},
          {"images",
           c10::str(summary["count"].dump(), " of ",
                    shape_text(summary["shape"].get<std::vector<int64_t>>()), ", with pixels from ",
                    summary["range"][0].dump(), " to ", summary["range"][1].dump(), " of 255")},
          {"labels", some_of(classes, kMostClasses)}};
}

}  // namespace temper::apps
