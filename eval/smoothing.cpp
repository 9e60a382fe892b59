#include <temper/eval/smoothing.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <numbers>

namespace temper::eval {
namespace {

constexpr double kMostDraws = 1e9;

double log_factorial(double number) {
  return at::scalar_tensor(number + 1, at::kDouble).lgamma().item<double>();
}

}  // namespace

double lower_confidence_bound(int64_t successes, int64_t trials, double alpha) {
  const auto [hits, all] = std::pair<double, double>(successes, trials);
  const double log_choices = log_factorial(all) - log_factorial(hits) - log_factorial(all - hits);
  // Below the observed share the terms only fall, so few are needed.
  const auto chance_of_as_many = [&](double chance) {
    double term =
        std::exp(log_choices + hits * std::log(chance) + (all - hits) * std::log1p(-chance));
    double sum = term;
    for (int64_t more = successes; more < trials && term > 1e-17 * sum; ++more) {
      term *= static_cast<double>(trials - more) / static_cast<double>(more + 1) * chance /
              (1 - chance);
      sum += term;
    }
    return sum;
  };
  double low = 0;
  for (double high = hits / all; high - low > 1e-15;) {
    const double middle = (low + high) / 2;
    (chance_of_as_many(middle) <= alpha ? low : high) = middle;
  }
  return low;
}

double l2_per_unit(const Threat& threat, int64_t values) {
  return threat.order("smoothing", {2, HUGE_VAL}) == 2 ? 1 : std::sqrt(static_cast<double>(values));
}

void Smoothing::visit(Fields& field) {
  field("sigma", sigma, "standard deviation of the noise").at_least(1e-4).at_most(10);
  field("alpha", alpha, "chance that a sample's certificate is wrong")
      .at_least(1e-30)
      .at_most(0.25);
  field("draws", draws, "most draws for a sample").at_least(1).at_most(kMostDraws);
  field("stops_early", stops_early, "whether a sample leaves once every epsilon is decided");
}

Options Smoothing::values() const {
  Smoothing own = *this;
  Fields fields;
  own.visit(fields);
  return fields.values();
}

std::vector<int64_t> Smoothing::looks() const {
  std::vector<int64_t> counts;
  for (int64_t count = 100; stops_early == true && count < draws; count *= 4)
    counts.push_back(count);
  counts.push_back(draws);
  return counts;
}

double Smoothing::radius(int64_t votes, int64_t among) const {
  const double share =
      lower_confidence_bound(votes, among, alpha / static_cast<double>(looks().size()));
  constexpr double kRoundedDown = 1 - 1e-12;
  return kRoundedDown * sigma *
         at::special_ndtri(at::scalar_tensor(share, at::kDouble)).item<double>();
}

std::vector<Threat> Smoothing::usual_threats() const {
  std::vector threats{Threat::l2(sigma / 2)};
  for (int halves = 2; halves <= 4 && halves * sigma / 2 < radius(draws, draws); ++halves)
    threats.push_back(Threat::l2(halves * sigma / 2));
  return threats;
}

void Smoothing::check_reaches(const Threat& threat, int64_t values) const {
  const double scale = l2_per_unit(threat, values);
  const double most = radius(draws, draws) / scale;
  if (threat.eps() < most) return;
  // A unanimous vote of n proves a share of alpha^(1/n), and more draws may bring another look.
  const double log_share =
      std::log1p(-std::erfc(threat.eps() * scale / sigma / std::numbers::sqrt2) / 2);
  Smoothing enough = *this;
  double needed = 0;
  for (size_t counted = 0; needed <= kMostDraws && counted != enough.looks().size();) {
    counted = enough.looks().size();
    needed = std::floor(std::abs(std::log(alpha / static_cast<double>(counted)) / log_share)) + 1;
    enough.draws = static_cast<int64_t>(std::min(needed, kMostDraws));
  }
  refuse(fmt::format("{} draws of sigma {} certify a radius of {:.4g} at most; {} needs {}", draws,
                     sigma, std::max(most, 0.0), threat.text(),
                     needed <= kMostDraws ? fmt::format("at least {} draws", enough.draws)
                                          : "over 1000000000 draws, and so a larger sigma"));
}

}  // namespace temper::eval
