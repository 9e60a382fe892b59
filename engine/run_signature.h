#pragma once

#include <temper/io/open_model.h>
#include <temper/train/history.h>
#include <temper/train/splits.h>

namespace temper::engine {

/// It does not depend on the model's parameters, so the seeds of one method share it.
train::Signature signature_of(const train::Recipe& recipe, const nn::Model& model,
                              const train::Splits& splits, at::Device device);

/// Some logits of a model that is a user's own code, on made-up images. It is empty for any other
/// model, and for a randomised one.
std::vector<double> logits_to_state(const std::shared_ptr<nn::Model>& model);

/// Refuses a model that does not give the logits that its file states.
void check_stated_logits(const io::OpenedModel& opened);

/// Refuses to resume the run in `output` as another. With other test files, it drops the history's
/// test figures.
void check_signature(const train::Signature& present, train::History& history,
                     const std::string& output);

}  // namespace temper::engine
