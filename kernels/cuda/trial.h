#pragma once

#include <temper/kernels/cuda/job.h>

namespace temper::kernels::cuda {

/// A job of the same kind as another, on made-up values that are all of about the same size. A
/// fault shows on those whatever the model's own values are.
class Trial {
 public:
  explicit Trial(const Job& like);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  const Job& job() const { return job_; }
  /// Why `plan` cannot be trusted; empty if it gives ATen's results, element by element.
  std::string find_fault(const Plan& plan);
  double seconds(const Plan& plan) const;

 private:
  Weights weights_;
  Job job_;
  EpilogueResults truth_;
};

}  // namespace temper::kernels::cuda
