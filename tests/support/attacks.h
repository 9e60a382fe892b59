#pragma once

#include <temper/attacks/attack.h>

namespace temper::test {

/// The registered attacks that are defined for this norm.
inline std::vector<std::string> attacks_in(const std::string& norm) {
  const std::map<std::string, std::string> only_in{
      {"ddn", "l2"}, {"cw", "l2"}, {"rays", "linf"}, {"sigma-zero", "l0"}};
  auto names = attacks::attacks().names();
  std::erase_if(names, [&](const std::string& name) {
    if (only_in.contains(name)) return only_in.at(name) != norm;
    return norm == "l0" && name != "pgd" && name != "fgsm" && name != "fmn";
  });
  return names;
}

}  // namespace temper::test
