#pragma once

#include <cstdint>
#include <functional>

namespace temper {

/// Generators beside libtorch's that a model or a loss may draw from, such as Python's and NumPy's.
struct OtherGenerators {
  std::function<void(uint64_t seed)> seed = [](uint64_t /*seed*/) {};
  /// Returns a function that gives them their present states back.
  std::function<std::function<void()>()> save = [] { return [] {}; };
};

OtherGenerators& other_generators();

/// Seeds libtorch's global generators and the others.
void seed_generators(uint64_t seed);

}  // namespace temper
