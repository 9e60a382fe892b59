#pragma once

#include <temper/data/dataset.h>
#include <temper/train/checkpoint.h>
#include <temper/train/recipe_text.h>

namespace temper::engine {

/// The model that a run starts with: a twin of the `given` one, or from `model.weights`, or else
/// drawn from the seed. It fills in the recipe's [model]. A run that goes on from `state` does not
/// read its first weights again, and gets the network alone.
std::shared_ptr<nn::Model> initial_model(train::Recipe& recipe,
                                         const std::shared_ptr<nn::Network>& given,
                                         const data::Dataset& train, const train::Checkpoint& state,
                                         at::Device device);

}  // namespace temper::engine
