#pragma once

#include <temper/attacks/attack.h>
#include <temper/data/dataset.h>
#include <temper/io/open_model.h>

namespace temper::engine {

/// The attack that tries these examples, as bytes or as floats in [0, 1]. It refuses examples that
/// are not of the dataset's images, as the model gets them.
attacks::AttackChoice given_examples(const at::Tensor& examples, const data::Dataset& dataset,
                                     const io::OpenedModel& model);

}  // namespace temper::engine
