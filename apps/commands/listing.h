#pragma once

#include <temper/core/registry.h>

namespace temper::apps {

/// A component with its options, their defaults and their meanings.
std::string describe(const std::string& name, const std::string& summary, const Fields& options);

template <class... Types>
std::string listing(const Registry<Types...>& registry) {
  std::string text = registry.kind() + "s\n";
  for (const auto& name : registry.names())
    text += describe(name, registry.summary(name), registry.find(name).fields);
  return text + "\n";
}

/// Every architecture, norm, attack, defense, dataset and augmentation.
std::string listing(bool for_evaluation = false);

}  // namespace temper::apps
