// Written against the stable API of Temper 0.2. It must compile and pass as it is in every later
// release, so it is never edited; tests/stable_api/stable_api_test.cpp holds its digest.
#include <temper/attacks/apgd.h>
#include <temper/attacks/autoattack.h>
#include <temper/attacks/fab.h>
#include <temper/attacks/fgsm.h>
#include <temper/attacks/inspection.h>
#include <temper/attacks/pgd.h>
#include <temper/attacks/square.h>
#include <temper/core/notice.h>
#include <temper/defenses/pgd_at.h>
#include <temper/defenses/trades.h>
#include <temper/dist/data_parallel.h>
#include <temper/dist/join.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/guard.h>
#include <temper/nn/losses.h>
#include <temper/nn/models/model.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>

#include <iostream>

namespace {

namespace attacks = temper::attacks;
using temper::Threat;
using temper::nn::Batch;

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// Breaks at 0.05 in L∞.
at::Tensor linear(const at::Tensor& images) {
  return at::linear(images.flatten(1), at::tensor({0.F, 0.F, 1.F, -1.F}).view({2, 2}),
                    at::tensor({0.F, 0.1F}));
}

struct FirstLogitsLead : attacks::Objective {
  at::Tensor operator()(const at::Tensor& logits, const Batch& /*batch*/,
                        const at::Tensor& /*clean_logits*/) const override {
    return logits.select(1, 0) - logits.select(1, 1);
  }
};

void attack() {
  const temper::nn::Classifier model([](const at::Tensor& images) { return linear(images); });
  const auto threat = Threat::linf(0.06);
  Batch batch{.images = at::full({2, 1, 1, 2}, 0.5), .labels = at::ones({2}, at::kLong)};
  const attacks::Pgd pgd(threat, {.steps = 10, .step_size = 0.02, .restarts = 1, .seed = 3});
  const auto adversarial = pgd(model, batch.images, batch.labels);
  expect(threat.allows(batch.images, adversarial).all().item<bool>(), "in the ball");
  expect(temper::nn::predict(attacks::plain_logits(model, adversarial)).eq(0).all().item<bool>(),
         "broken");
  expect(attacks::inspect(model, batch.images).fast(), "the fast path");

  batch.radii = at::tensor({0.04, 0.06});
  batch.mask = at::ones({1, 2}, at::kBool);
  const auto only_second = [](const attacks::Result& result) {
    expect(!result.success[0].item<bool>() && result.success[1].item<bool>(), "success");
    expect(result.distance[0].item<double>() < 0.041 && result.steps[0].item<int64_t>() > 0,
           "distance and steps");
    return result;
  };
  double progress = 0;
  only_second(pgd.run(model, batch, FirstLogitsLead{},
                      [&](double done) { return (progress = done) >= 0; }));
  expect(progress == 1, "progress");
  only_second(attacks::Fgsm(threat).run(model, batch, attacks::Margin{}));
  only_second(attacks::Apgd(threat, {.steps = 10}).run(model, batch));
  only_second(attacks::TargetedFab(threat, {.steps = 10}).run(model, batch));
  only_second(attacks::AutoAttack(threat, {.version = attacks::Version::fast}).run(model, batch));
  expect(
      !only_second(attacks::Square(threat, {.steps = 100}).run(model, batch)).upper_bound.empty(),
      "Square");
  expect(!only_second(pgd.transfer(model, model, batch)).upper_bound.empty(), "transfer");
}

template <class Error>
void expect_error(const temper::nn::Classifier& model, double pixel,
                  const attacks::Progress& progress = {}) {
  try {
    attacks::Pgd(Threat::l2(0.1))
        .run(model, {at::full({1, 1, 1, 2}, pixel), at::ones({1}, at::kLong)},
             attacks::CrossEntropy{}, progress);
  } catch (const Error&) {
    return;
  }
  expect(false, "an error");
}

void train() {
  const auto group = temper::dist::join();
  const auto model = temper::nn::make_model(
      {.arch = "small-cnn-2", .classes = 2, .channels = 1, .height = 4, .width = 4});
  temper::dist::DataParallel parallel(model, group, {.sync_batch_norm = true});
  const auto pgd = std::make_shared<attacks::Pgd>(Threat::linf(0.1));
  const Batch batch{.images = at::rand({4, 1, 4, 4}),
                    .labels = at::arange(4) % 2,
                    .key = temper::nn::DrawKey{.seed = 1, .epoch = 1, .samples = at::arange(4)}};
  const temper::nn::Autocast exact(at::kCPU, temper::nn::Precision::fp32);
  temper::nn::freeze_batch_norm(*model);
  const auto loss = temper::defenses::Trades(pgd, {.beta = 2}).loss(model, batch) +
                    temper::defenses::PgdAt(pgd).loss(model, batch);
  parallel.backward(loss, temper::dist::shard(4, group->rank(), group->size()));
  parallel.reconcile_buffers();
  expect(model->parameters().front().grad().defined(), "a gradient");
  const temper::nn::BnStateGuard guard(model);
  expect(!model->is_training(), "eval mode");
}

}  // namespace

int main() try {
  temper::set_notice_handler([](const std::string& /*text*/) {});
  attack();
  expect_error<temper::InputError>([](const at::Tensor& x) { return linear(x); }, 2);
  expect_error<attacks::NoGradient>([](const at::Tensor& x) { return linear(x.detach()); }, 0.5);
  expect_error<attacks::Cancelled>([](const at::Tensor& x) { return linear(x); }, 0.5,
                                   [](double /*done*/) { return false; });
  train();
  std::cout << "passed\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "failed: " << temper::message_of(error) << "\n";
  return 1;
}
