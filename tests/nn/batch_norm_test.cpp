#include <temper/attacks/pgd.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/guard.h>
#include <temper/nn/losses.h>
#include <temper/nn/models/stages.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <torch/nn/modules/linear.h>

namespace temper::test {

TEST_CASE("S3: a graph made before the attack gives the gradients of the loss alone") {
  const auto statistics_in_attack = GENERATE(nn::Statistics::eval, nn::Statistics::batch);
  const attacks::Pgd attack(Threat::linf(0.03), {.batch_norm = statistics_in_attack});
  const auto batch = tiny_batch(6);
  const auto model = tiny_model();
  const auto clean_logits = model->forward(batch.images);
  const auto adversarial = attack(model, batch, attacks::KlFromClean{});
  nn::kl_divergence(clean_logits, model->forward(adversarial)).mean().backward();

  const auto unattacked = tiny_model();
  const auto same_logits = unattacked->forward(batch.images);
  nn::kl_divergence(same_logits, unattacked->forward(adversarial)).mean().backward();
  CHECK(relative_error(gradients(*model), gradients(*unattacked)) < 1e-5);
  CHECK(relative_error(statistics(*model), statistics(*unattacked)) < 1e-6);
}

TEST_CASE("S3: a train-mode forward does not spoil the backward of an eval-mode one") {
  const auto check = [](const auto& module, const nn::Classifier::Forward& forward) {
    const auto images = tiny_batch(6).images;
    module->to(device());
    module->eval();
    forward(images).square().sum().backward();
    const auto alone = gradients(*module);
    module->zero_grad();

    const auto loss = forward(images).square().sum();
    module->train();
    forward(images * 3);
    loss.backward();
    CHECK(relative_error(gradients(*module), alone) < 1e-6);
  };
  SECTION("with Temper's layers, called directly") {
    const auto model = tiny_model();
    check(model, [&](const at::Tensor& images) { return model->forward(images); });
  }
  SECTION("with libtorch's layers, called through a Classifier") {
    const nn::Chain model(nn::convolution(3, 4, 3), torch::nn::BatchNorm2d(4),
                          torch::nn::Flatten());
    check(model.ptr(), nn::Classifier(model));
  }
}

TEST_CASE("frozen statistics stand still through train() and attacks, and move after the thaw") {
  const auto model = tiny_model();
  const auto batch = tiny_batch(4);
  const nn::FreezeSchedule schedule{{{2, 3}, {5, 5}}};
  const attacks::Pgd attack(Threat::linf(0.03), {.steps = 1, .batch_norm = nn::Statistics::batch});
  for (int64_t epoch = 1; epoch <= 6; ++epoch) {
    const auto before = statistics(*model);
    const bool frozen = schedule.apply(*model, epoch);
    model->train();
    model->forward(attack(model, batch)).sum().backward();
    CHECK(frozen == (epoch == 2 || epoch == 3 || epoch == 5));
    CHECK(statistics(*model).equal(before) == frozen);
  }
}

TEST_CASE("the guard restores each submodule's mode and the statistics") {
  const auto model = tiny_model();
  model->named_modules()["layer2"]->eval();
  const auto before = snapshot(*model);
  {
    const nn::BnStateGuard guard(model, nn::Statistics::batch);
    const auto unmoved = statistics(*model);
    model->forward(tiny_batch(4).images);
    CHECK_FALSE(model->is_training());
    CHECK_FALSE(statistics(*model).equal(unmoved));
  }
  CHECK(snapshot(*model).equal(before));
}

}  // namespace temper::test
