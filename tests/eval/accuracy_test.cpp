#include <temper/attacks/pgd.h>
#include <temper/dist/join.h>
#include <temper/eval/accuracy.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("five samples, only the first wrong, score 4/5 on any number of ranks", "[any-ranks]") {
  const auto ranks = dist::join();
  const data::Dataset five{
      at::full({5, 1, 1, 2}, 128, at::kByte), at::arange(5).clamp_max(1), {"a", "b"}};
  Monitor silent;
  const auto own =
      eval::score({.model = lin_model(), .dataset = five, .device = device(), .batch_size = 4},
                  attacks::Pgd(Threat::linf(0.04)),
                  at::arange(5).slice(0, ranks->rank(), 5, ranks->size()), silent);
  CHECK(eval::total(eval::gather(*ranks, own)) == eval::Accuracy{5, 4, 4});
}

TEST_CASE("a model handed over in train mode scores the same at any batch size") {
  const auto model = tiny_model();
  const auto pixels = (tiny_batch(100).images * 255).to(at::kCPU, at::kByte);
  const data::Dataset dataset{
      pixels, attacks::plain_logits(model, pixels.to(device()) / 255).argmax(1).cpu()};
  const auto score = [&](int64_t batch_size) {
    Monitor silent;
    return eval::score(
        {.model = model, .dataset = dataset, .device = device(), .batch_size = batch_size},
        attacks::Pgd(Threat::linf(0.03), {.steps = 3}), at::arange(100), silent);
  };
  const auto whole = score(100);
  CHECK(whole.correct == 100);
  CHECK(whole.robust < 100);
  CHECK(score(7) == whole);
  CHECK(score(1) == whole);
}

}  // namespace temper::test
