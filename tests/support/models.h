#pragma once

#include <temper/nn/batch.h>
#include <temper/nn/classifier.h>
#include <temper/nn/models/model.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

/// Uniform in [0, 1), on the test device. tests/fixtures/make_fixtures.py draws the same values.
at::Tensor uniform(uint64_t seed, at::IntArrayRef sizes, at::ScalarType type = at::kFloat);

void fill_with_keyed_values(const std::map<std::string, at::Tensor>& state);

/// With keyed weights, biases and running statistics, none of them trivial; in train mode.
std::shared_ptr<nn::Model> keyed_model(const nn::ModelSpec& spec, at::ScalarType type = at::kFloat);

/// A residual network with BatchNorm, for 3×8×8 images in five classes.
std::shared_ptr<nn::Model> tiny_model(at::ScalarType type = at::kFloat);
/// For it, with a key.
nn::Batch tiny_batch(int64_t size, at::ScalarType type = at::kFloat, int64_t epoch = 0);

/// The same images, labelled as the model in eval mode sees them.
nn::Batch as_predicted(const nn::Classifier& model, nn::Batch batch);

/// Logits are `weight` times the flattened image, plus `bias`.
nn::Classifier linear_model(const at::Tensor& weight, const at::Tensor& bias);

/// z₁ − z₀ = x₁ − x₂ + 0.1. On `lin_batch` it breaks at 0.05 in L∞ and 0.0707 in L2.
nn::Classifier lin_model();
nn::Batch lin_batch(int64_t copies = 1);

/// Copies of all parameters, gradients and buffers, and each submodule's mode, as one vector.
at::Tensor snapshot(const torch::nn::Module& model);
at::Tensor gradients(const torch::nn::Module& model);
at::Tensor statistics(const torch::nn::Module& model);

}  // namespace temper::test
