#pragma once

#include <temper/train/checkpoint.h>
#include <temper/train/recipe_text.h>

/// Checks that one run is not made of two recipes or datasets.
namespace temper::engine {

using train::Recipe;

/// Refuses on a rank whose recipe or data is not rank 0's, and returns on none until all have
/// looked.
void check_ranks_agree(dist::Group& group, const Recipe& recipe,
                       const std::string& data_fingerprint);

/// Refuses a change that would make the run one that its recipe does not describe.
void check_resumable(const train::Checkpoint& state, const Recipe& recipe,
                     const std::string& data_fingerprint);

}  // namespace temper::engine
