#include <temper/attacks/minimum_margin.h>

namespace temper::attacks {
namespace {

const bool kMinimumMarginAdded = attacks().add<MinimumMargin>(
    "mm3", "short runs of Auto-PGD towards the three next most likely classes");

}  // namespace

MinimumMargin::MinimumMargin(const Threat& threat, const Options& options)
    : Apgd(threat, checked(options), std::make_shared<TargetLead>(), options.targets) {}

}  // namespace temper::attacks
