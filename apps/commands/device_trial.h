#pragma once

#include <temper/train/recipe.h>

namespace temper::apps {

/// Attacks and training steps on made-up images, whose figures are the same on any sound device.
struct DeviceTrial {
  struct Figure {
    std::string name;
    double value;
    /// How far another device's may lie from it.
    double tolerance;
  };

  std::vector<Figure> figures;
  /// Of a training step on the recipe's batch size. A CPU's is not measured.
  double step_seconds = 0;

  /// With the recipe's architecture, threat, defense and precision.
  static DeviceTrial run(train::Recipe recipe, at::Device device);
};

}  // namespace temper::apps
