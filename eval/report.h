#pragma once

#include <temper/eval/identity.h>
#include <temper/eval/triage.h>

namespace temper::eval {

/// A count of correct samples.
struct Figure {
  int64_t correct = 0;
  int64_t samples = 0;

  static Figure of(const at::Tensor& is_correct);
  double accuracy() const { return static_cast<double>(correct) / static_cast<double>(samples); }
  /// Wilson's, at 95%.
  std::array<double, 2> interval() const;
  bool operator==(const Figure&) const = default;
};

/// The samples that withstand one threat.
struct RobustFigure : Figure {
  struct Attack : AttackChoice {
    /// The accuracy that is left after this attack.
    std::optional<Figure> left = {};
    /// The number of samples whose nearest example this attack found. It takes the place of `left`
    /// for attacks that minimise the distance.
    int64_t nearest = 0;
    /// The images that it took forward or backward through the model, and the samples that it ran
    /// on. They are unknown for a function in Python, and in some stored evaluations.
    std::optional<int64_t> passes = {};
    std::optional<int64_t> attacked = {};
  };

  double eps = 0;
  /// The threat as text, such as "Linf 8/255".
  std::string threat = {};
  std::vector<Attack> attacks = {};
  /// The samples that are proven to withstand the threat, if the evaluation has certified.
  std::optional<Figure> certified = {};
  std::optional<TriageRecord> triage = {};

  std::string norm() const { return threat.substr(0, threat.rfind(' ')); }
};

struct ClassFigures {
  int64_t label;
  std::string name;
  Figure clean;
  Figure robust;
};

/// Tensors on the CPU, with an entry for each sample.
struct SampleFigures {
  at::Tensor labels = {};
  /// The class of the clean image, or -1 for NaN logits.
  at::Tensor clean_predictions = {};
  /// The least of the evaluation's epsilons at which it is not robust. That is 0 if it was wrong
  /// already, and infinity if it is robust.
  at::Tensor fails_at = {};
  /// The distance of each sample's adversarial example, or NaN without one. After a minimum-norm
  /// attack it is the least distance that was found, or infinity.
  at::Tensor distances = {};
  /// Below this radius the smoothed classifier is proven to give the label. It is 0 for a wrong
  /// class or an abstention, and undefined unless the evaluation has certified.
  at::Tensor certified_radii = {};
  /// How near triage came to breaking it at the largest epsilon: 0 is no nearer than the clean
  /// image, and 1 is broken. It is undefined without triage.
  at::Tensor closeness = {};
  /// Whether it counts as robust only because the attacks ended early. It is undefined unless the
  /// report is partial.
  at::Tensor unfinished = {};

  at::Tensor correct() const { return labels == clean_predictions; }
  /// `eps` has to be one of the evaluation's, since no other was attacked.
  at::Tensor robust_at(double eps) const { return fails_at > eps; }
  at::Tensor robust() const { return fails_at.isinf(); }
};

/// What minimum-norm attacks have found. A sample that was wrong already has the distance 0, and
/// one without an adversarial example has infinity.
struct Distances {
  double median;
  double median_of_correct;
  int64_t wrong_already;
  int64_t unbroken;
};

/// What a certification has done, beside its accuracies.
struct Certification {
  /// The samples that have the right class, but too few votes for any radius.
  int64_t abstentions;
  /// The passes of the model for a sample, with those that choose its class.
  double mean_draws;
};

struct CorruptionFigures {
  struct Row {
    std::string name;
    double accuracy;
    std::vector<double> by_severity;
  };

  std::vector<Row> rows;
  Row mean;
  /// The confidence interval of the mean. It counts each image once, since the image's copies are
  /// not independent.
  std::array<double, 2> interval;
  int64_t samples_in_cell;
};

/// What RobustBench gives for the model.
struct PublishedFigures {
  std::string name;
  double clean_accuracy;
  /// The samples that the figures were measured on; empty for the whole test set.
  std::string samples = {};
  std::string threat = {};
  std::optional<double> robust_accuracy = {};
};

/// What has been read of a dataset.
struct DataSummary {
  std::vector<std::string> files = {};
  int64_t count = 0;
  std::vector<int64_t> shape = {};
  /// The least and the greatest pixel, in 255ths.
  std::array<int64_t, 2> range = {};
  std::vector<std::string> classes = {};
  /// Each sample's index in the whole set; empty if they are its first.
  std::vector<int64_t> indices = {};

  static DataSummary of(const data::Dataset& dataset);
};

/// Where one rank has worked. A CPU has no card and no level.
struct RankRecord {
  std::string device;
  std::string card = {};
  std::string level = {};
  std::vector<std::string> fallbacks = {};

  /// Describes the device, as in "cuda:0 (NVIDIA H100, level cudnn)".
  std::string text() const {
    return card.empty() ? device : c10::str(device, " (", card, ", level ", level, ")");
  }
};

/// How and where an evaluation has run.
struct Execution {
  std::string version = {};
  std::string device_type = {};
  std::vector<RankRecord> devices = {};
  int64_t ranks = 1;
  int64_t threads = 0;
  int64_t batch_size = 0;
  double seconds = 0;
};

/// A clean image and its adversarial example, C×H×W, with the names of their predicted classes.
struct Example {
  int64_t index;
  at::Tensor clean;
  at::Tensor adversarial;
  std::string clean_class;
  std::string adversarial_class;
};

/// All that a finished evaluation has found.
struct Report {
  Identity of;
  /// Says what has run, and whether that is standard AutoAttack.
  std::string attack = {};
  bool is_standard = false;
  /// What the search and the confirmation have really computed in.
  std::string search_precision = {};
  std::string confirmation_precision = {};
  std::vector<std::string> warnings = {};

  Figure clean = {};
  /// One for each epsilon, in rising order.
  std::vector<RobustFigure> robust = {};
  /// Each class's figures at the largest epsilon.
  std::vector<ClassFigures> classes = {};
  SampleFigures samples = {};
  /// The samples for which a gradient was all zero or not finite.
  int64_t bad_gradients = 0;
  /// All attacks' passes, if they are known.
  std::optional<int64_t> passes = {};
  /// Whether the attacks ended early, below the gate's minimum. The robust figures are then only
  /// upper bounds on those of the whole evaluation.
  bool is_partial = false;
  std::optional<Distances> distances = {};
  /// With it, all figures are the smoothed classifier's.
  std::optional<Certification> certification = {};
  /// An evaluation on corruptions has these in place of `clean`, `robust` and `classes`.
  std::optional<CorruptionFigures> corruptions = {};
  std::optional<PublishedFigures> published = {};

  /// A report for each of several norms, or for each pair of a transfer matrix. Each part has its
  /// folder's name in `name`.
  std::vector<Report> parts = {};
  std::string name = {};
  /// The samples that withstand every norm, if several norms were evaluated.
  std::optional<Figure> union_of_norms = {};

  /// A line for each threshold of the gate that has been missed.
  std::vector<std::string> missed_thresholds = {};
  /// The first few adversarial examples. A report that is read from a folder has none.
  std::vector<Example> examples = {};
  /// Each sample's adversarial example, or else its clean image, if tensors are saved.
  at::Tensor adversarial = {};
  /// How many of the saved PNG files are still misclassified, and of how many, if any are saved.
  std::optional<Figure> misclassified_files = {};
  DataSummary read = {};
  Execution execution = {};
  /// The report's folder; empty if nothing has been written.
  std::filesystem::path folder = {};

  /// Refuses a partial report, whose figures cannot be compared.
  void check_whole() const;
  /// The clean accuracy, which is NaN for corruptions and for a transfer matrix.
  double clean_accuracy() const { return clean.accuracy(); }
  /// The accuracy at the largest epsilon, or under the union of the norms, or averaged over the
  /// corruptions. It is NaN for a transfer matrix.
  double robust_accuracy() const;
  /// The share that is proven at the largest epsilon, or NaN without a certification.
  double certified_accuracy() const {
    return robust.empty() ? NAN : robust.back().certified.value_or(Figure()).accuracy();
  }
};

/// One report of several. If they are of one model in several norms, it has their union too.
Report combined(std::vector<Report> parts, bool with_union);

}  // namespace temper::eval
