#include <temper/tests/support/models.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/recipes.h>
#include <temper/tests/support/testing.h>
#include <temper/train/train_step.h>

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

namespace temper::test {
namespace {

train::TrainStep train_step_for(const std::vector<std::string>& settings, at::ScalarType type,
                                const std::shared_ptr<dist::Group>& among = group()) {
  return {recipe_in("data.path = '.'\nattack.steps = 3", "recipe", settings), tiny_model(type),
          among};
}

}  // namespace

TEST_CASE("with sync, three steps on several ranks equal those on one", "[.ranks]") {
  const std::vector<std::string> settings{"batch_norm.sync=true",
                                          GENERATE("defense.name=pgd-at", "defense.name=trades")};
  auto shared = train_step_for(settings, at::kDouble);
  auto alone = train_step_for(settings, at::kDouble, dist::solo());
  // Uneven shards, and then empty ones.
  for (const int64_t size : {7, 1, 2}) {
    const auto batch = tiny_batch(size, at::kDouble, size);
    shared.step(part_of(batch, own_shard(size)), own_shard(size), 1);
    alone.step(batch, {0, size, size}, 1);
  }
  CHECK(largest_difference(snapshot(shared.model()), snapshot(alone.model())) < 1e-10);
}

TEST_CASE("without sync, all ranks are bit-identical after every step", "[.ranks]") {
  auto train_step =
      train_step_for({GENERATE("defense.name=pgd-at", "defense.name=trades")}, at::kFloat);
  for (const int64_t size : {7, 1, 8}) {
    const auto before = statistics(train_step.model());
    train_step.step(part_of(tiny_batch(size), own_shard(size)), own_shard(size), 1);
    CHECK(same_on_all_ranks(snapshot(train_step.model())));
    CHECK_FALSE(statistics(train_step.model()).equal(before));
  }
}

TEST_CASE("an fp16 overflow on one rank skips the step on all", "[.ranks]") {
  auto train_step = train_step_for({"precision=fp16", "defense.name=standard",
                                    GENERATE("batch_norm.sync=true", "batch_norm.sync=false")},
                                   at::kFloat);
  train_step.scaler().scale = 8;
  const auto step_changes_state = [&](double brightness) {
    const auto state = [&] {
      return at::cat({statistics(train_step.model()),
                      train_step.model().parameters().front().detach().flatten().cpu()});
    };
    const auto before = state();
    auto batch = part_of(tiny_batch(6), own_shard(6));
    if (group()->rank() == 1) batch.images *= brightness;
    train_step.step(batch, own_shard(6), 1);
    return !state().equal(before);
  };
  CHECK_FALSE(step_changes_state(1e6));
  CHECK(train_step.scaler().scale == 4);
  CHECK(step_changes_state(1));
}

TEST_CASE("libtorch's optimizers clear and step the shared gradients", "[.ranks]") {
  const bool to_none = GENERATE(true, false);
  torch::nn::Linear layer(torch::nn::LinearOptions(1, 1).bias(false));
  layer->to(device());
  layer->weight.data().zero_();
  dist::DataParallel parallel(layer.ptr(), group(), {});
  torch::optim::SGD optimizer(layer->parameters(), 2);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad(to_none);
    parallel.backward(layer->weight.sum() * (group()->rank() + 1), own_shard(group()->size()));
    optimizer.step();
  }
  // The gradient is the mean of 1 to n.
  CHECK(layer->weight.item<double>() == Approx(-3 * (group()->size() + 1)));
}

TEST_CASE("a user's module starts from rank 0's weights, and may accumulate and skip", "[.ranks]") {
  const torch::nn::ModuleList heads;
  for (int i = 0; i < 3; ++i)
    heads.ptr()->push_back(torch::nn::Linear(torch::nn::LinearOptions(1, 1).bias(false)));
  heads.ptr()->to(device());
  const auto weights = heads->parameters();
  for (const auto& weight : weights) weight.data().fill_(group()->rank() + 5);
  dist::DataParallel parallel(heads.ptr(), group(), {.unused_parameters = true});
  CHECK(weights[2].item<double>() == 5);

  // Head 0 sees one sample on each rank, head 1 three more on rank 0 alone, and head 2 none.
  const int64_t total = group()->size() + 3;
  const int64_t more = group()->leads() ? 3 : 0;
  parallel.accumulate(weights[0].sum(), {0, 1, total});
  parallel.backward(weights[group()->leads() ? 1 : 0].sum(), {0, more, total});
  const auto samples = [&](size_t head) { return (weights[head].grad() * total).item<double>(); };
  CHECK(samples(0) == Approx(group()->size()));
  CHECK(samples(1) == Approx(3));
  CHECK_FALSE(weights[2].grad().defined());
}

TEST_CASE("unannounced unused parameters and unlike models are refused", "[.ranks]") {
  torch::nn::Linear layer(2, 2);
  layer->to(device());
  dist::DataParallel parallel(layer.ptr(), group());
  CHECK_THAT(refusal([&] { parallel.backward(layer->bias.sum(), own_shard(6)); }),
             has("unused_parameters"));
  const torch::nn::Linear unlike(2, 2 + group()->rank());
  CHECK_THAT(refusal([&] { dist::DataParallel(unlike.ptr(), group()); }), has("different shapes"));
}

}  // namespace temper::test
