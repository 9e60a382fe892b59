#include <temper/attacks/pgd.h>
#include <temper/defenses/nuat.h>
#include <temper/nn/losses.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <torch/csrc/autograd/autograd.h>

namespace temper::test {

TEST_CASE("the nuclear norm and its gradient are the singular value decomposition's") {
  const auto sizes = GENERATE(std::vector<int64_t>{128, 10}, std::vector<int64_t>{3, 100});
  const auto uneven =
      at::logspace(0, -3, sizes[1], 10, at::TensorOptions(device()).dtype(at::kDouble));
  const auto matrix = ((uniform(1, sizes, at::kDouble) - 0.5) * uneven).requires_grad_();
  const auto ours = defenses::nuclear_norm_by_row(matrix).sum();
  const auto truth = at::linalg_svdvals(matrix.cpu()).sum();
  CHECK(relative_error(ours, truth) < 1e-10);
  CHECK(relative_error(torch::autograd::grad({ours}, {matrix})[0],
                       torch::autograd::grad({truth}, {matrix})[0]) < 1e-8);
  CHECK(defenses::nuclear_norm_by_row(matrix * 0).sum().item<double>() == 0);
}

TEST_CASE("NuAT has the loss and the gradients of its formula, in both kinds of batch") {
  constexpr double kEps = 8.0 / 255;
  const auto pgd = [&](const char* norm) {
    return std::make_shared<attacks::Pgd>(Threat::named(norm, kEps));
  };
  CHECK_THAT(refusal([&] { defenses::NuAt{pgd("l2")}; }), has("Linf"));
  defenses::NuAt defense(pgd("linf"));
  defense.prepare({.epochs = 4, .options = at::TensorOptions(device()).dtype(at::kDouble)});
  const auto ours = tiny_model(at::kDouble);
  const auto theirs = tiny_model(at::kDouble);
  const auto nuclear = [](const at::Tensor& matrix) {
    return at::linalg_svdvals(matrix.cpu()).sum().to(device()) / matrix.size(0);
  };
  for (const int64_t epoch : {1, 2, 3}) {
    const auto batch = tiny_batch(9, at::kDouble, epoch);
    const auto& clean = batch.images;
    const auto& key = batch.key.value();
    const auto lambda = static_cast<double>(epoch);
    const auto noise =
        keyed_noise(kernels::Distribution::uniform, key.rng_key(kernels::Purpose::start) / 0,
                    key.samples, clean.sizes(), clean.options());
    const auto start = (clean + kEps / 2 * (noise - 0.5).sign()).clamp(0, 1).requires_grad_();
    theirs->eval();
    const auto logits = theirs->forward(start);
    auto objective = nn::cross_entropy(logits, batch.labels).mean();
    if (epoch == 2)
      objective = objective + lambda * nuclear(logits - theirs->forward(clean).detach());
    const auto step = kEps * torch::autograd::grad({objective}, {start})[0].sign();
    const auto adversarial = (start.detach() + step).clamp(clean - kEps, clean + kEps).clamp(0, 1);
    theirs->train();
    const auto anchor = theirs->forward(clean);
    const auto truth = nn::cross_entropy(anchor, batch.labels).mean() +
                       lambda * nuclear(theirs->forward(adversarial) - anchor);
    const auto loss = defense.loss(ours, batch);
    truth.backward();
    loss.backward();
    CHECK(relative_error(loss, truth) < 1e-9);
    CHECK(relative_error(gradients(*ours), gradients(*theirs)) < 1e-7);
  }
}

}  // namespace temper::test
