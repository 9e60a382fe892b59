#include <temper/io/zoo/zoo.h>

#include <nlohmann/json.hpp>

namespace temper::io {

namespace {

nlohmann::json zoo_table() {
  constexpr const char* kTable =
#include "zoo.inc"
      ;
  return nlohmann::json::parse(kTable);
}

}  // namespace

const std::vector<ZooEntry>& zoo() {
  static const auto entries = [] {
    const auto table = zoo_table();
    std::vector<ZooEntry> all;
    for (const auto& row : table["models"]) {
      const auto& normalisation = table["normalisations"][row[4].get<size_t>()];
      all.push_back({row[0],
                     row[1],
                     row[2],
                     row[3],
                     {normalisation[0], normalisation[1], normalisation[2]},
                     row[5],
                     row[6].get<double>() / 100,
                     row[7].is_null() ? std::nullopt : std::optional(row[7].get<double>() / 100)});
      if (row.size() > 8) all.back().eps = row[8].get<double>();
      if (row.size() > 9) all.back().preprocess = row[9];
    }
    return all;
  }();
  return entries;
}

std::vector<ZooEntry> zoo_entries(const std::string& name) {
  std::vector<ZooEntry> found;
  std::map<std::string, std::string> spellings;
  for (const auto& entry : zoo()) {
    if (lower_case(entry.name) == lower_case(name)) found.push_back(entry);
    spellings[lower_case(entry.name)] = entry.name;
  }
  if (!found.empty()) return found;
  const auto table = zoo_table();
  for (const auto& [other, need] : table["remaining"].items()) {
    if (lower_case(other) != lower_case(name)) continue;
    refuse("RobustBench's ", other, " needs ", need.get<std::string>(),
           ", which Temper's zoo lacks; load it with robustbench, and pass the module to "
           "temper.evaluate");
  }
  std::vector<std::string> alike;
  for (const auto& [lower, spelling] : spellings) {
    if (lower.starts_with(lower_case(name.substr(0, 5)))) alike.push_back(spelling);
  }
  refuse("'", name, "' is not among RobustBench's models; ",
         alike.empty() ? "" : "did you mean " + join(alike) + "? If not, ",
         "bring it in with torch.export");
}

}  // namespace temper::io
