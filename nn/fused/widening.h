#pragma once

#include <temper/nn/interceptor.h>

namespace temper::nn::fused {

/// While it lives, this thread computes in float32 where a model asks for 16 bits, by the type of
/// its weights or by an autocast of its own.
class Widening {
 public:
  Widening();

 private:
  Interceptor watch_;
};

}  // namespace temper::nn::fused
