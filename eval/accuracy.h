#pragma once

#include <temper/attacks/attack.h>
#include <temper/data/loader.h>
#include <temper/dist/group.h>

namespace temper::eval {

struct Accuracy {
  int64_t samples = 0;
  int64_t correct = 0;
  /// Correct, and not broken by the attack.
  int64_t robust = 0;

  double clean_share() const { return static_cast<double>(correct) / static_cast<double>(samples); }
  double robust_share() const { return static_cast<double>(robust) / static_cast<double>(samples); }

  bool operator==(const Accuracy&) const = default;
};

/// Attacks the correctly classified samples in fp32. It needs no other rank.
Accuracy score(const nn::Classifier& model, const attacks::Attack& attack, const nn::Batch& batch);

/// The same over this rank's part of every batch. After each, `proceed` is told the batch's size
/// over all ranks, and may end the count early.
Accuracy score(const nn::Classifier& model, const attacks::Attack& attack,
               const data::Loader& loader, const std::function<bool(int64_t)>& proceed = {});

/// Every rank's count, in rank order.
std::vector<Accuracy> gather(dist::Group& group, const Accuracy& own);

Accuracy total(const std::vector<Accuracy>& parts);

}  // namespace temper::eval
