#pragma once

#include <temper/attacks/apgd.h>

namespace temper::attacks {

struct MinimumMarginOptions : TargetedApgdOptions {
  MinimumMarginOptions() {
    steps = 20;
    targets = 3;
  }
};

/// The minimum-margin attack (Gao et al., 2022): APGD on each runner-up's lead
/// over the label. The defaults are MM3's, which takes a sixteenth of the gradients of AutoAttack's
/// two APGDs.
class MinimumMargin : public Apgd {
 public:
  using Options = MinimumMarginOptions;
  explicit MinimumMargin(const Threat& threat, const Options& options = {});
};

}  // namespace temper::attacks
