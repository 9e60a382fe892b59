#include <temper/attacks/pgd.h>
#include <temper/nn/losses.h>
#include <temper/nn/precision.h>
#include <temper/tests/support/memory.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("under autocast every weight learns, no forward is stale, and memory is flat") {
  const auto module = tiny_model();
  const nn::Classifier model(module);
  const auto batch = tiny_batch(4);
  const attacks::Pgd attack(Threat::linf(0.03), {.steps = 1});
  const TensorMemory memory(device());
  const nn::Autocast mixed(device(), GENERATE(nn::Precision::bf16, nn::Precision::fp16));
  at::Tensor earlier_logits = at::zeros({4, 5}, device());
  int64_t settled_bytes = 0;
  for (int step = 0; step < 100; ++step) {
    {
      const at::NoGradGuard no_grad;
      const auto logits = model(batch.images);
      REQUIRE_FALSE(logits.equal(std::exchange(earlier_logits, logits)));
    }
    module->zero_grad();
    nn::cross_entropy(model(attack(model, batch)), batch.labels).mean().backward();
    for (const auto& weight : module->parameters()) {
      REQUIRE(weight.grad().count_nonzero().item<int64_t>() > 0);
      weight.data().sub_(weight.grad(), 0.02);
    }
    if (step == 5) settled_bytes = memory.bytes();
  }
  CHECK(settled_bytes > 0);
  CHECK(memory.bytes() == settled_bytes);
}

TEST_CASE("the loss scale halves at an overflow and doubles after 2000 clean steps") {
  auto weight = at::zeros({2}, device()).requires_grad_();
  nn::LossScaler scaler{.scale = 1024, .clean_steps = 1999};
  weight.mutable_grad() = at::full({2}, 512.0, device());
  CHECK(scaler.unscale({weight}));
  CHECK(values(weight.grad()) == std::vector{0.5, 0.5});
  CHECK(scaler.scale == 2048);
  weight.mutable_grad()[1] = HUGE_VAL;
  CHECK_FALSE(scaler.unscale({weight}));
  CHECK(scaler.scale == 1024);
}

}  // namespace temper::test
