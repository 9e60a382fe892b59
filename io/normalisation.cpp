#include <temper/core/error.h>
#include <temper/io/normalisation.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace temper::io {

std::string normalisation_text(const nn::Normalisation& normalisation) {
  if (normalisation.per_image) return "each image's own mean and std";
  if (normalisation.mean.empty()) return "no normalisation";
  return fmt::format("mean [{:.6g}] and std [{:.6g}]", fmt::join(normalisation.mean, ", "),
                     fmt::join(normalisation.std, ", "));
}

bool is_neutral(const nn::Normalisation& normalisation) {
  return std::ranges::all_of(normalisation.mean, [](double mean) { return mean == 0; }) &&
         std::ranges::all_of(normalisation.std, [](double deviation) { return deviation == 1; });
}

bool are_alike(const nn::Normalisation& one, const nn::Normalisation& other) {
  const auto same = [](const std::vector<double>& a, const std::vector<double>& b, double neutral) {
    const auto at = [&](const std::vector<double>& list, size_t i) {
      return list.empty() ? neutral : list[std::min(i, list.size() - 1)];
    };
    for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
      if (std::abs(at(a, i) - at(b, i)) > 1e-6) return false;
    }
    return true;
  };
  return same(one.mean, other.mean, 0) && same(one.std, other.std, 1) &&
         one.per_image == other.per_image;
}

void check_same_normalisation(const nn::Normalisation& stored, const nn::Normalisation& stated,
                              const Path& file, const std::string& by) {
  if (are_alike(stored, stated)) return;
  refuse(file.string(), " goes with ", normalisation_text(stored), ", but ", by, " ",
         normalisation_text(stated));
}

}  // namespace temper::io
