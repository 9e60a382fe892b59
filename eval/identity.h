#pragma once

#include <temper/eval/job.h>
#include <temper/io/open_model.h>

namespace temper::eval {

/// What an evaluation is of. Resumes, baselines, ranks and tables all compare it.
struct Identity {
  struct Model {
    /// The path is only for people to read, since a file may have moved.
    std::string path;
    std::string arch = {};
    nn::Normalisation normalisation = {};
    std::string sha256 = {};
    Options options = {};
    std::string pick = {};
    std::string zoo = {};
    std::optional<std::array<int64_t, 2>> resize = {};
    /// Some of its logits on the first images, which tell another function with the same weights.
    /// They are empty where a seed does not repeat them, and in folders that do not state them.
    std::vector<double> logits = {};
    /// Some of its gradient there, which tells a model from the same one with BPDA.
    std::vector<double> gradient = {};
    /// The name that it has been given for tables, if any.
    std::string label = {};

    static Model of(const io::OpenedModel& opened);
    /// The label, or else the path, or a run's folder for its best weights.
    std::string name() const;
  };

  struct Data {
    std::string path;
    std::string name = {};
    std::string split = {};
    int64_t samples = 0;
    /// The digest of the pixels and labels.
    std::string sha256 = {};
    std::string preprocessing = {};

    static Data of(const data::Dataset& dataset);
  };

  /// `Settings` without its objects, so that it can be read where their plugins are missing.
  struct Attack {
    std::string norm;
    std::vector<double> radii = {};
    std::string names = {};
    Options options = {};
    uint64_t seed = 0;
    Precision precision = Precision::fp32;
    std::optional<Smoothing> smoothing = {};

    static Attack of(const Settings& settings);
  };

  Model model;
  std::optional<Model> surrogate = {};
  Data data = {};
  Attack settings = {};
  /// What the settings have led to: the draws of a verdict, and each stage with all of its options.
  int64_t draws = 1;
  std::vector<AttackChoice> stages = {};
  bool saves_images = false;

  /// All that has to agree, by names such as "settings eps". Paths and logits are not among them.
  std::vector<std::pair<std::string, Value>> conditions() const;
  /// Whether the logits show the two models to be different functions.
  bool behaves_unlike(const Identity& other) const;
};

/// How much of two identities has to agree.
enum class Agreement : uint8_t {
  /// The whole identity has to agree, so that one evaluation can resume from the other.
  whole,
  /// The images, the settings and the draws have to agree, so that two models can be compared. The
  /// device may differ.
  conditions,
};

/// The first difference in words, as in "settings seed is 1, but 0"; empty if there is none.
std::string first_difference(const Identity& ours, const Identity& theirs, Agreement wanted);

/// Whether two samples of values differ by more than devices round. Empty ones differ from
/// none.
bool differ(const std::vector<double>& values, const std::vector<double>& others,
            double tolerance = 1e-3);

/// Fills in the identity's logits and gradient.
void sample_behaviour(const nn::Classifier& model, const Job& job, bool is_randomised,
                      Identity::Model& identity);

/// Whether a search in this precision is the standard one on its device.
inline bool is_standard(Precision precision) { return precision <= Precision::tf32; }

}  // namespace temper::eval
