#pragma once

#include <temper/train/history.h>
#include <temper/train/splits.h>

namespace temper::engine {

/// It does not depend on the model's parameters, so the seeds of one method share it.
train::Signature signature_of(const train::Recipe& recipe, const nn::Model& model,
                              const train::Splits& splits, at::Device device);

/// Refuses to resume the run in `output` as another. With other test files, it drops the history's
/// test figures.
void check_signature(const train::Signature& present, train::History& history,
                     const std::string& output);

}  // namespace temper::engine
