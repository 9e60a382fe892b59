#pragma once

#include <string>
#include <vector>

namespace temper::io {

/// The WordNet ids of ImageNet's 1,000 classes, by label.
const std::vector<std::string>& imagenet_classes();

/// RobustBench's 5,000 validation images in its order, as lines of "CLASS/FILE".
std::string robustbench_images();

}  // namespace temper::io
