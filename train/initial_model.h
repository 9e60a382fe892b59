#pragma once

#include <temper/data/dataset.h>
#include <temper/train/checkpoint.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// The model that a run starts with: from `model.weights`, or else drawn from the seed. It fills in
/// the recipe's [model]. A run that goes on from `state` does not read its first weights again, and
/// gets the network alone.
std::shared_ptr<nn::Model> initial_model(Recipe& recipe, const data::Dataset& train,
                                         const Checkpoint& state, at::Device device);

}  // namespace temper::train
