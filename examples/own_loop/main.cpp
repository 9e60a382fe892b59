// TRADES in your own loop. Run `own_loop RANKS`, or start it with torchrun or srun. With
// synchronised BatchNorm, every number of ranks prints the same figures.
#include <temper/attacks/pgd.h>
#include <temper/dist/data_parallel.h>
#include <temper/dist/join.h>
#include <temper/dist/launch.h>
#include <temper/nn/batch_norm.h>
#include <temper/nn/losses.h>

#include <torch/torch.h>

#include <iostream>

using namespace temper;

/// Noisy images whose class is a bright row, in float64 so that rounding plays no part.
nn::Batch stripes(int64_t step) {
  torch::manual_seed(step);
  const auto labels = torch::randint(4, {64});
  const auto rows = torch::one_hot(labels * 2, 8).view({-1, 1, 8, 1});
  return {.images = 0.6 * torch::rand({64, 1, 8, 8}, torch::kDouble) + 0.4 * rows,
          .labels = labels,
          .key = nn::DrawKey{0, step, torch::arange(64)}};
}

int main(int count, char** words) try {
  if (count > 1) return dist::launch(std::stoi(words[1]), {words[0]});
  const auto group = dist::join();
  torch::manual_seed(0);
  torch::nn::Sequential network(torch::nn::Conv2d(1, 8, 3), nn::BatchNorm(8), torch::nn::ReLU(),
                                torch::nn::Flatten(), torch::nn::Linear(8 * 6 * 6, 4));
  network->to(torch::kDouble);
  const nn::Classifier model(network);
  dist::DataParallel parallel(network.ptr(), group, {.sync_batch_norm = true});
  torch::optim::SGD optimizer(network->parameters(), 0.05);
  const attacks::Pgd pgd(Threat::linf(0.1), {.steps = 5});

  for (int64_t step = 1; step <= 60; ++step) {
    const auto shard = dist::shard(64, group->rank(), group->size());
    const auto batch = stripes(step).select(torch::arange(shard.size) + shard.begin);
    const auto clean = model(batch.images);  // this graph outlives the attack
    const auto adversarial = pgd(model, batch, attacks::KlFromClean{});
    const auto drift = nn::kl_divergence(clean, model(adversarial));
    optimizer.zero_grad();
    parallel.backward((nn::cross_entropy(clean, batch.labels) + 6 * drift).mean(), shard);
    optimizer.step();
    parallel.reconcile_buffers();
  }
  if (!group->leads()) return 0;  // one rank can evaluate alone
  const auto test = stripes(0);
  std::cout
      << "robust " << (~pgd.run(model, test).success).sum().item() << " of 64, loss "
      << nn::cross_entropy(attacks::plain_logits(model, test.images), test.labels).mean().item()
      << "\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << message_of(error) << "\n";
  return 1;
}
