#include <temper/attacks/apgd.h>
#include <temper/attacks/autoattack.h>
#include <temper/attacks/fab.h>
#include <temper/attacks/square.h>
#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

std::shared_ptr<attacks::Attack> named(const std::string& name, const Threat& threat,
                                       const std::map<std::string, int64_t>& numbers = {},
                                       bool plain_and_whole = false) {
  const auto blueprint = attacks::attacks().find(name);
  for (const auto& [key, value] : numbers) blueprint.fields.set(key, value);
  if (plain_and_whole) {
    blueprint.fields.set("fast_path", false);
    blueprint.fields.set("stop_at_success", false);
  }
  return blueprint.build(threat);
}

/// `module`, with a list of the batches that it is given.
nn::Classifier watched(const std::shared_ptr<nn::Model>& module, std::vector<at::Tensor>& seen,
                       bool with_gradient) {
  return {[&seen, module, with_gradient](const at::Tensor& images) {
            if (images.requires_grad() == with_gradient) seen.push_back(images.detach().clone());
            return module->forward(images);
          },
          module};
}

struct ListQueue : attacks::Queue {
  explicit ListQueue(nn::Batch whole) : all(std::move(whole)), found(at::zeros_like(all.images)) {}

  nn::Batch take(int64_t count) override {
    const int64_t first = std::exchange(taken, std::min(taken + count, all.size()));
    return all.select(at::arange(first, taken));
  }
  void finish(const at::Tensor& positions, const attacks::Result& result) override {
    found.index_put_({positions}, result.adversarial);
    steps.index_put_({positions}, result.steps.cpu());
  }
  void advance(double /*samples*/) override { ++looks; }

  nn::Batch all;
  at::Tensor found;
  at::Tensor steps = at::zeros({all.size()}, at::kLong);
  int64_t taken = 0;
  int64_t looks = 0;
};

}  // namespace

TEST_CASE("from the same start, APGD's and FAB's iterates are the reference's", "[kernels][gpu]") {
  const std::string name = GENERATE("apgd-ce", "apgd-dlr", "apgd-t", "fab-t");
  const bool linf = GENERATE(true, false);
  CAPTURE(name, linf);
  const auto module = keyed_model({"small-cnn-4", 5, 3, 6, 6}, at::kDouble);
  auto batch = tiny_batch(3);
  batch.images = uniform(1000, {3, 3, 6, 6}, at::kDouble);
  const auto threat = Threat::named(linf ? "linf" : "l2", name == "fab-t" ? 1e-6
                                                          : linf          ? 0.1
                                                                          : 0.8);
  std::vector<at::Tensor> seen;
  (*named(name, threat, {{"targets", 1}, {"steps", name == "fab-t" ? 31 : 100}}, true))(
      watched(module, seen, true), as_predicted(module, batch));

  const auto reference = io::read_safetensors(source("tests/fixtures/pytorch.safetensors")).tensors;
  CHECK(largest_difference(at::stack(seen).slice(0, 0, 101, 10),
                           reference.at(name + (linf ? " Linf" : " L2") + " iterates")) < 1e-8);
}

TEST_CASE("on a linear model each attack finds the closed-form optimum") {
  const std::string name = GENERATE("apgd-ce", "apgd-dlr", "apgd-t", "fab", "fab-t", "square");
  const std::string norm = GENERATE("linf", "l2");
  CAPTURE(name, norm);
  // Classes 2 to 4 are far behind, so the boundary with class 1 is the nearest.
  const auto weight = uniform(3, {5, 25}, at::kDouble) - 0.5;
  const auto image = at::full({1, 1, 5, 5}, 0.5, weight.options());
  const auto bias = at::tensor({0.3, 0.0, -30.0, -40.0, -50.0}).to(device()) - weight.sum(1) / 2;
  const double radius = 0.3 / (weight[0] - weight[1]).norm(norm == "linf" ? 1 : 2).item<double>();
  const auto breaks = [&](double share) {
    const nn::Batch batch{image, at::zeros({1}, at::kLong).to(device())};
    return named(name, Threat::named(norm, share * radius))
        ->run(linear_model(weight, bias), batch)
        .success.item<bool>();
  };
  CHECK_FALSE(breaks(0.999));
  // In L2, Square can only add up its own patterns.
  CHECK(breaks(name == "square" && norm == "l2" ? 1.5 : 1.01));
}

TEST_CASE("a sample's result is the same alone and in a queue, whose batches stay full") {
  const std::string name = GENERATE("apgd-ce", "apgd-t", "fab-t", "square");
  const Threat threat = GENERATE(Threat::linf(0.1), Threat::l2(1));
  CAPTURE(name, threat.text());
  const auto module = keyed_model({"small-cnn-4", 5, 3, 8, 8}, at::kDouble);
  ListQueue queue(as_predicted(module, tiny_batch(12, at::kDouble)));
  const auto attack = named(name, threat, {{"steps", 12}, {"restarts", 2}, {"targets", 2}});
  std::vector<at::Tensor> seen;
  attack->drain(module, queue, 5, attacks::CrossEntropy{});
  for (const int64_t i : {0, 6, 11}) {
    CHECK(largest_difference((*attack)(module, queue.all.select(at::tensor({i})))[0],
                             queue.found[i]) < 1e-9);
  }
  CHECK(threat.allows(queue.all.images, queue.found).all().item<bool>());

  if (name != "apgd-ce") return;
  queue.taken = 0;
  attacks::Apgd(threat, {.steps = 12, .fast_path = false})
      .drain(watched(module, seen, true), queue, 5, attacks::CrossEntropy{});
  CHECK(seen.front().size(0) == 5);
  CHECK(std::ranges::is_sorted(seen, std::greater(),
                               [](const at::Tensor& batch) { return batch.size(0); }));
  int64_t passes = 0;
  for (const auto& batch : seen) passes += batch.size(0);
  CHECK(passes < int64_t{12} * 13);
}

TEST_CASE("a GPU's bursts of iterations give the results of single ones", "[.gpu]") {
  const std::string name = GENERATE("apgd-ce", "apgd-t", "fab-t", "square");
  const Threat threat = GENERATE(Threat::linf(0.1), Threat::l2(1));
  CAPTURE(name, threat.text());
  const Notices notices;
  const auto module = keyed_model({"small-cnn-4", 5, 3, 8, 8}, at::kDouble);
  const auto batch = as_predicted(module, tiny_batch(12, at::kDouble));
  const auto drained = [&](bool in_bursts) {
    const auto blueprint = attacks::attacks().find(name);
    blueprint.fields.set("fast_path", in_bursts);
    for (const auto& [key, value] : {std::pair{"steps", 22}, {"restarts", 2}, {"targets", 2}})
      blueprint.fields.set(key, int64_t{value});
    ListQueue queue(batch);
    blueprint.build(threat)->drain(module, queue, 5, attacks::CrossEntropy{});
    return queue;
  };
  const auto [single, bursts] = std::pair(drained(false), drained(true));
  CHECK(largest_difference(bursts.found, single.found) < 1e-7);
  CHECK(bursts.steps.equal(single.steps));
  CHECK(4 * bursts.looks < single.looks);
  CHECK(notices.text().empty());
}

TEST_CASE("Square's windows shrink on AutoAttack's schedule, alike on every device",
          "[kernels][gpu]") {
  const std::string norm = GENERATE("linf", "l2");
  const auto iterations =
      at::tensor({0, 11, 12, 52, 202, 502, 1002, 2002, 4002, 6002, 8002}, at::kLong);
  const int64_t haste = GENERATE(1, 2);  // a run of half the queries, with its schedule rescaled
  const auto propose = [&](at::Device where) {
    const auto clean = at::full({11, 3, 32, 32}, 0.5, at::TensorOptions(where).dtype(at::kDouble));
    attacks::SquareState state{clean.clone(),
                               clean.clone(),
                               {},
                               at::zeros_like(iterations, at::kBool).to(where),
                               at::arange(11, where)};
    state.propose_fused(
        {.batch = {clean},
         .iteration =
             (haste == 1 ? iterations : (iterations + 1).floor_divide(2) + (iterations > 11))
                 .to(where)},
        Threat::named(norm, 0.1), kernels::RngKey(1), attacks::kSquareSchedule / haste);
    return state.proposal - clean;
  };
  const auto moves = propose(at::kCPU);
  const auto sides = moves.select(1, 0).ne(0).flatten(1).sum(1).sqrt();
  if (norm == "linf") {
    CHECK(values(sides) == std::vector<double>{32, 29, 20, 14, 10, 7, 5, 4, 3, 2, 1});
    CHECK(moves[0].diff(1, 1).count_nonzero().item<int64_t>() == 0);
  } else {
    CHECK(values(sides) == std::vector<double>{30, 29, 21, 15, 11, 7, 5, 5, 3, 3, 3});
    CHECK(largest_difference(moves.flatten(1).norm(2, {1}), at::full({11}, 0.1, at::kDouble)) <
          1e-9);
  }
  CHECK(largest_difference(propose(device()), moves) < 1e-12);
}

TEST_CASE("AutoAttack as a library call breaks LIN at 0.06 and not at 0.04, and leaves no trace") {
  const Notices notices;
  CHECK(attacks::AutoAttack(Threat::linf(0.06)).run(lin_model(), lin_batch()).success.item<bool>());
  CHECK(
      attacks::AutoAttack(Threat::linf(0.04))(lin_model(), lin_batch()).equal(lin_batch().images));
  CHECK_THAT(notices.text(), has("the margin loss takes its place"));

  const auto model = tiny_model();
  const auto before = snapshot(*model);
  const c10::InferenceMode inference;
  const auto result =
      attacks::AutoAttack(Threat::l2(4)).run(model, as_predicted(model, tiny_batch(2)));
  CHECK(result.distance.max().item<double>() <= 4 + 1e-5);
  CHECK(snapshot(*model).equal(before));
}

}  // namespace temper::test
