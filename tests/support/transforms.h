#pragma once

#include <temper/data/transforms/transform.h>

namespace temper::test {

inline data::Transforms mixing(double cutmix, double mixup, int64_t classes = 2) {
  return {data::transforms().find("mix", {{"cutmix", cutmix}, {"mixup", mixup}}).build(classes)};
}

}  // namespace temper::test
