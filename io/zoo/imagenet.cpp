#include <temper/io/zoo/imagenet.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace temper::io {
namespace {

nlohmann::json imagenet_table() {
  constexpr const char* kTable =
#include "imagenet.inc"
      ;
  return nlohmann::json::parse(kTable);
}

}  // namespace

const std::vector<std::string>& imagenet_classes() {
  static const std::vector<std::string> classes = imagenet_table()["classes"];
  return classes;
}

std::string robustbench_images() {
  const auto table = imagenet_table();
  std::string lines;
  for (size_t i = 0; const int number : table["numbers"])
    lines += fmt::format("{}/ILSVRC2012_val_{:08}.JPEG\n",
                         imagenet_classes().at(table["labels"][i++]), number);
  return lines;
}

}  // namespace temper::io
