#pragma once

#include <temper/data/dataset.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// The model that a run starts with, on the CPU: from `model.weights`, or else drawn from the seed.
/// It fills in the recipe's architecture and normalisation. `resumed` is the recipe of the run that
/// goes on, if any, whose first weights are then not read again.
std::shared_ptr<nn::Model> initial_model(Recipe& recipe, const data::Dataset& train,
                                         const std::optional<Recipe>& resumed);

}  // namespace temper::train
