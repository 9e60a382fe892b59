// The five ways in which BatchNorm, attack loops and data parallelism collide in PyTorch.
#include <temper/attacks/pgd.h>
#include <temper/eval/accuracy.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/losses.h>
#include <temper/nn/models/stages.h>
#include <temper/nn/precision.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/testing.h>

#include <torch/nn/modules/linear.h>

namespace temper::test {
namespace {

using dist::Buffers;

constexpr int64_t kSamples = 7;
constexpr const char* kPyTorchError = "modified by an inplace operation";

enum class Layers : uint8_t { libtorch, temper, synchronised };

nn::Chain network(Layers layers, const torch::nn::BatchNormOptions& options, at::ScalarType type) {
  at::manual_seed(0);
  nn::Chain chain(nn::convolution(3, 4, 3));
  layers == Layers::libtorch ? chain->push_back(torch::nn::BatchNorm2d(options))
                             : chain->push_back(nn::BatchNorm(options));
  chain->push_back(torch::nn::Flatten());
  chain->push_back(torch::nn::Linear(256, 5));
  chain->to(device());
  if (type != at::kFloat) chain->to(type);
  return chain;
}

struct Setting {
  Layers layers;
  Buffers buffers = Buffers::average;
  std::shared_ptr<dist::Group> among = group();
  torch::nn::BatchNormOptions batch_norm = 4;
  at::ScalarType type = at::kDouble;
};

/// A model on this rank, with its share of a batch.
struct Replica {
  explicit Replica(const Setting& setting)
      : module(network(setting.layers, setting.batch_norm, setting.type)),
        shard(dist::shard(kSamples, setting.among->rank(), setting.among->size())),
        batch(part_of(tiny_batch(kSamples, setting.type), shard)),
        parallel(module.ptr(), setting.among,
                 {setting.buffers, setting.layers == Layers::synchronised}) {}

  at::Tensor forward(const at::Tensor& images) {
    // What PyTorch's DistributedDataParallel does, to show that these tests can fail.
    for (const auto& buffer : broadcasts ? module->buffers() : std::vector<at::Tensor>()) {
      const auto leaders = buffer.clone();
      group()->broadcast(leaders);
      buffer.copy_(leaders);
    }
    return module(images);
  }

  void backward(const at::Tensor& losses) {
    module->zero_grad();
    parallel.backward(losses.mean(), shard);
    parallel.reconcile_buffers();
  }

  /// A clean forward, whatever `perturb` does, and a second forward, before one backward.
  void step(const std::function<at::Tensor()>& perturb) {
    const auto clean = forward(batch.images);
    backward(nn::cross_entropy(clean, batch.labels) + nn::kl_divergence(clean, forward(perturb())));
  }
  void step_on_mirror_images() {
    step([&] { return batch.images.flip(3); });
  }

  at::Tensor attack(nn::Statistics statistics = nn::Statistics::eval) {
    const nn::Classifier model([&](const at::Tensor& x) { return forward(x); }, module.ptr());
    const attacks::Pgd pgd(Threat::linf(0.03), {.steps = 3, .batch_norm = statistics});
    return pgd(model, batch, attacks::KlFromClean{});
  }

  nn::Chain module;
  dist::Shard shard;
  nn::Batch batch;
  dist::DataParallel parallel;
  bool broadcasts = false;
};

Layers any_layers() { return GENERATE(Layers::libtorch, Layers::temper, Layers::synchronised); }

}  // namespace

TEST_CASE("S1: two forwards before one backward", "[.ranks]") {
  const Layers layers = any_layers();
  Replica replica({layers});
  const auto before = statistics(*replica.module);
  replica.step_on_mirror_images();
  CHECK(same_on_all_ranks(snapshot(*replica.module)));
  CHECK(replica.module->named_buffers()["1.num_batches_tracked"].item<int64_t>() == 2);
  CHECK(statistics(*replica.module).ne(before).sum().item<int64_t>() == 9);

  if (layers == Layers::synchronised) {
    Replica alone({.layers = Layers::libtorch, .among = dist::solo()});
    alone.step_on_mirror_images();
    CHECK(largest_difference(snapshot(*replica.module), snapshot(*alone.module)) < 1e-12);
  } else {
    replica.broadcasts = true;
    CHECK_THROWS_WITH(replica.step_on_mirror_images(), has(kPyTorchError));
  }
}

TEST_CASE("S2: frozen statistics stand still, attacks included, until the thaw", "[.ranks]") {
  const Layers layers = any_layers();
  Replica replica({layers, GENERATE(Buffers::average, Buffers::rank0, Buffers::local)});
  const auto step = [&] { replica.step([&] { return replica.attack(nn::Statistics::batch); }); };
  step();
  const auto before = statistics(*replica.module);
  nn::freeze_batch_norm(*replica.module);
  for (int i = 0; i < 3; ++i) step();
  CHECK(statistics(*replica.module).equal(before));
  CHECK(same_on_all_ranks(gradients(*replica.module)));
  nn::freeze_batch_norm(*replica.module, false);
  step();
  CHECK_FALSE(statistics(*replica.module).equal(before));

  // Temper's frozen layers read copies of their statistics, and survive even the broadcast.
  if (layers != Layers::libtorch) return;
  nn::freeze_batch_norm(*replica.module);
  replica.broadcasts = true;
  CHECK_THROWS_WITH(step(), has(kPyTorchError));
}

TEST_CASE("S3: the clean graph outlives the attack, which adds no gradient", "[.ranks]") {
  const Layers layers = any_layers();
  Replica replica({layers});
  at::Tensor adversarial;
  const auto trades = [&] { replica.step([&] { return adversarial = replica.attack(); }); };
  trades();
  Replica unattacked({layers});
  unattacked.step([&] { return adversarial; });
  CHECK(largest_difference(snapshot(*replica.module), snapshot(*unattacked.module)) < 1e-14);

  if (layers == Layers::synchronised) return;
  replica.broadcasts = true;
  CHECK_THROWS_WITH(trades(), has(kPyTorchError));
}

TEST_CASE("S3: an eval-mode forward and then a train-mode one, before the backward", "[.ranks]") {
  const Layers layers = any_layers();
  const auto gradients_of = [&](bool train_in_between) {
    Replica replica({layers});
    const nn::Classifier model(replica.module);
    replica.module->eval();
    const auto losses = nn::cross_entropy(model(replica.batch.images), replica.batch.labels);
    replica.module->train();
    if (train_in_between) model(replica.batch.images * 5);
    replica.backward(losses);
    return gradients(*replica.module);
  };
  const auto undisturbed = gradients_of(false);
  CHECK(largest_difference(gradients_of(true), undisturbed) < 1e-14);
}

TEST_CASE("S4: synchronised BatchNorm in half precision, with loss scaling", "[.ranks]") {
  const auto precision = GENERATE(nn::Precision::fp16, nn::Precision::bf16);
  Setting setting{.layers = Layers::synchronised, .type = at::kFloat};
  setting.batch_norm.track_running_stats(GENERATE(true, false)).affine(GENERATE(true, false));
  const auto state_after_step = [&](nn::Precision computed_in) {
    Replica replica(setting);
    nn::LossScaler scaler{.scale = 1024};
    const auto losses = [&] {
      const nn::Autocast mixed(device(), computed_in);
      return nn::cross_entropy(replica.forward(replica.batch.images), replica.batch.labels);
    }();
    replica.backward(losses * scaler.scale);
    CHECK(scaler.unscale(replica.module->parameters()));
    for (const auto& buffer : replica.module->buffers()) CHECK(buffer.element_size() >= 4);
    return at::cat({gradients(*replica.module), statistics(*replica.module)});
  };
  const auto mixed = state_after_step(precision);
  setting.among = dist::solo();
  const double error = relative_error(mixed, state_after_step(nn::Precision::fp32));
  CHECK(error > 1e-5);
  CHECK(error < (precision == nn::Precision::fp16 ? 3e-3 : 3e-2));
}

TEST_CASE("S5: the buffer policy decides whose statistics a rank has", "[.ranks]") {
  const auto after_step = [](Buffers buffers) {
    Replica replica({Layers::temper, buffers});
    replica.step_on_mirror_images();
    return statistics(*replica.module);
  };
  const auto own = group()->gather(after_step(Buffers::local));
  CHECK(largest_difference(own[0], own[1]) > 1e-3);
  CHECK(after_step(Buffers::rank0).equal(own[0]));
  const auto sizes = group()->gather(at::full({}, own_shard(kSamples).size, at::kDouble));
  CHECK(largest_difference(after_step(Buffers::average), sizes.matmul(own) / kSamples) < 1e-14);
}

TEST_CASE("S5: one rank can attack and evaluate alone, with no collective", "[.ranks]") {
  Replica replica({any_layers()});
  const int64_t at_start = group()->collectives();
  replica.step_on_mirror_images();
  const int64_t after_step = group()->collectives();
  CHECK(after_step >= at_start + 2);
  if (group()->rank() == 1) {
    replica.attack(nn::Statistics::eval);
    replica.attack(nn::Statistics::batch);
    const attacks::Pgd pgd(Threat::linf(0.03));
    const data::Dataset own{(replica.batch.images * 255).to(at::kCPU, at::kByte),
                            replica.batch.labels.cpu()};
    const eval::Job job{.model = replica.module,
                        .dataset = own,
                        .settings = {.precision = replica.batch.images.scalar_type() == at::kDouble
                                                      ? eval::Precision::fp64
                                                      : eval::Precision::fp32},
                        .device = device()};
    Monitor silent;
    CHECK(eval::score(job, pgd, at::arange(own.size()), silent).samples == replica.shard.size);
    replica.module->eval();
    replica.forward(replica.batch.images);
    replica.module->train();
  }
  CHECK(group()->collectives() == after_step);
  replica.step_on_mirror_images();
  CHECK(same_on_all_ranks(snapshot(*replica.module)));
}

}  // namespace temper::test
