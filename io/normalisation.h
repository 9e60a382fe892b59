#pragma once

#include <temper/io/file.h>
#include <temper/nn/normaliser.h>

/// Comparing the normalisations that files, recipes and users state.
namespace temper::io {

std::string normalisation_text(const nn::Normalisation& normalisation);

/// Whether its mean and its std change nothing.
bool is_neutral(const nn::Normalisation& normalisation);

/// Whether they are the same up to float32's rounding.
bool are_alike(const nn::Normalisation& one, const nn::Normalisation& other);

/// Refuses, showing both, unless they are alike.
void check_same_normalisation(const nn::Normalisation& stored, const nn::Normalisation& stated,
                              const Path& file, const std::string& by);

}  // namespace temper::io
