#include <temper/attacks/smoothing.h>
#include <temper/eval/certifier.h>
#include <temper/nn/behaviour.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::eval {
namespace {

/// A certificate holds only if its draws have had no part in the choice of the class.
enum class Use : uint8_t { attacking, choosing, counting, judging };

/// The smoothed classifier, in the precision of verdicts.
class Voter {
 public:
  Voter(const Job& job, const Diagnosis& diagnosis, std::function<void()> on_pass)
      : job_(job),
        // A random model may draw once for a whole batch, whose votes would not be independent.
        at_once_(diagnosis.randomised ? 1 : job.batch_size),
        on_pass_(std::move(on_pass)),
        exact_(job.device),
        model_(job.model, noisy_probe(job), {}) {}

  /// How often the draws from `first` to `end` give NaN, and then each class, for one sample.
  at::Tensor tally(const nn::Batch& sample, Use use, int64_t first, int64_t end) const {
    auto key = sample.key.value();
    key.epoch = static_cast<int64_t>(use);
    key.samples = key.samples.to(job_.device);
    at::Tensor counts;
    for (; first < end; first += at_once_) {
      const auto noisy = attacks::noisy_copies(sample.images, job_.settings.smoothing.value().sigma,
                                               key, std::min(at_once_, end - first), first);
      const auto logits = model_.logits(noisy);
      if (!model_.fast_path()->obstacle().empty()) check_alone(noisy, logits);
      const auto places = nn::predict(logits) + 1;
      if (!counts.defined()) counts = places.new_zeros(logits.size(1) + 1);
      counts.index_add_(0, places, at::ones_like(places));
      on_pass_();
    }
    return counts.cpu();
  }

  /// The votes in the shape of one sample's logits, which are NaN if NaN has won.
  at::Tensor majority(const nn::Batch& sample, Use use, int64_t draws) const {
    const auto counts = tally(sample, use, 0, draws).to(at::kDouble);
    return counts.slice(0, 1).masked_fill(counts.argmax() == 0, NAN).unsqueeze(0);
  }

 private:
  /// Code that is not one fixed graph may branch on the whole batch, and only under noise.
  void check_alone(const at::Tensor& noisy, const at::Tensor& logits) const {
    constexpr int64_t kMostRows = 8;
    const int64_t rows = std::min(kMostRows, noisy.size(0));
    // A model that quantises may magnify another rounding in a few rows.
    int64_t lead = 0;
    for (int64_t row = 0; rows > 1 && row < rows && lead >= 0; ++row) {
      const auto drift =
          nn::drift(model_.logits(noisy.narrow(0, row, 1)), logits.narrow(0, row, 1));
      lead += drift.item<double>() > 0.1 ? 1 : -1;
    }
    if (2 * lead >= rows)
      refuse(
          "under noise, the model's output for an image depends on the rest of the batch, so no "
          "certificate for it would hold; it may look at the batch's largest or smallest value");
  }

  const Job& job_;
  int64_t at_once_;
  std::function<void()> on_pass_;
  nn::FullPrecision exact_;
  attacks::AttackedModel model_;
};

attacks::Result unbroken(const at::Tensor& samples) {
  const auto none = at::zeros_like(samples);
  return {{}, none, none, none, none};
}

}  // namespace

Votes Votes::beside(attacks::SampleResults& results) {
  const auto table = at::zeros({std::ssize(results.entries()), 3}, at::kDouble);
  results.add_table("votes", table);
  return {table.select(1, 0), table.select(1, 1), table.select(1, 2)};
}

at::Tensor noisy_probe(const Job& job) {
  const auto first = job.batch(at::arange(1));
  const auto& smoothing = job.settings.smoothing.value();
  const int64_t most = std::max(smoothing.draws, Smoothing::kJudgingDraws);
  return attacks::noisy_copies(first.images, smoothing.sigma, first.key.value(),
                               std::min(job.batch_size, most));
}

void Certifier::certify(const at::Tensor& samples) const {
  const auto& smoothing = job.settings.smoothing.value();
  const double scale =
      l2_per_unit(plan.threats.front(), c10::multiply_integers(job.dataset.image_sizes()));
  int64_t done = 0;
  const Voter voter(job, diagnosis, [&] { progress(static_cast<double>(done)); });
  for (; done < samples.numel(); ++done) {
    const auto index = samples.narrow(0, done, 1);
    const auto sample = fetch(index);
    const auto chosen =
        attacks::judge(Threat::linf(0), sample, {sample.images, at::zeros_like(sample.labels)},
                       voter.majority(sample, Use::choosing, Smoothing::kChoosingDraws));
    const auto label = sample.labels.item<int64_t>();
    int64_t hits = 0;
    int64_t draws = 0;
    double radius = 0;
    for (const int64_t look :
         chosen.success.item<bool>() ? std::vector<int64_t>() : smoothing.looks()) {
      hits += voter.tally(sample, Use::counting, draws, look)[label + 1].item<int64_t>();
      draws = look;
      radius = std::max(radius, smoothing.radius(hits, draws) / scale);
      const double at_most = -smoothing.radius(draws - hits, draws) / scale;
      const auto is_decided = [&](double eps) { return radius > eps || at_most < eps; };
      if (is_decided(0) && std::ranges::all_of(plan.threats, is_decided, &Threat::eps)) break;
    }
    votes.for_label.index_fill_(0, index, hits);
    votes.draws.index_fill_(0, index, draws);
    votes.radii.index_fill_(0, index, radius);
    results.record(index, chosen);
  }
}

void Certifier::attack(const attacks::Attack& attack, const at::Tensor& samples) const {
  const bool can_move = diagnosis.has_gradient && attack.threat().eps() > 0;
  const auto is_open = (votes.radii.index({samples}) <= attack.threat().eps()) &
                       at::scalar_tensor(can_move, at::kBool);
  const auto safe = samples.masked_select(~is_open);
  results.record(safe, unbroken(safe));
  auto done = static_cast<double>(safe.numel());
  const auto copies = dynamic_cast<const attacks::SmoothedPgd&>(attack).options().copies;
  for (const auto& few :
       samples.masked_select(is_open).split(std::max<int64_t>(1, job.batch_size / copies))) {
    if (few.numel() == 0) break;
    const auto batch = fetch(few);
    const auto found = attack.run(job.model, batch, attacks::CrossEntropy{}, [&](double /*share*/) {
      progress(done);
      return true;
    });
    const Voter voter(job, diagnosis, [&] { progress(done); });
    std::vector<at::Tensor> majorities;
    for (int64_t i = 0; i < few.numel(); ++i) {
      const nn::Batch moved{.images = found.adversarial.narrow(0, i, 1),
                            .key = nn::DrawKey{job.settings.seed, 0, few.narrow(0, i, 1)}};
      majorities.push_back(voter.majority(moved, Use::judging, Smoothing::kJudgingDraws));
    }
    auto judged = attacks::judge(attack.threat(), batch, {found.adversarial, found.bad_gradient},
                                 at::cat(majorities));
    judged.passes = found.passes + Smoothing::kJudgingDraws;
    results.record(few, judged);
    done += static_cast<double>(few.numel());
  }
}

}  // namespace temper::eval
