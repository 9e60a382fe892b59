#include <temper/attacks/pgd.h>
#include <temper/kernels/graph_cache.h>
#include <temper/kernels/plans.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

using kernels::PooledGraph;
using kernels::TensorVector;

TEST_CASE("a replay sees new inputs and new weights, and another size gets its own", "[.gpu]") {
  int captures = 0;
  kernels::CudaGraphCache replays;
  const auto weight = at::zeros({1}, device());
  const auto work = [&](const TensorVector& given) {
    captures += PooledGraph::capturing() ? 1 : 0;
    return TensorVector{given[0] + weight};
  };
  TensorVector results;
  for (const int size : {2, 2, 2, 3, 2, 3, 3}) {
    weight.add_(10);
    results.push_back(
        replays.run("sum", {at::full({size}, std::ssize(results), weight.options()), {}}, work)[0]);
  }
  CHECK(captures == 2);
  CHECK(replays.replayed() == 1);
  CHECK(values(at::cat(results)) ==
        std::vector<double>{10, 10, 21, 21, 32, 32, 43, 43, 43, 54, 54, 65, 65, 65, 76, 76, 76});
}

TEST_CASE("a replay that steps the wrong way on three pixels is never used", "[.gpu]") {
  int captures = 0;
  kernels::CudaGraphCache replays;
  const Notices notices;
  const auto images = uniform(1, {8, 3, 32, 32});
  const auto work = [&](const TensorVector& given) {
    auto stepped = given[0] + 2.0 / 255;
    captures += PooledGraph::capturing() ? 1 : 0;
    if (PooledGraph::capturing()) stepped.view(-1).narrow(0, 500, 3).sub_(4.0 / 255);
    return TensorVector{stepped};
  };
  for (int i = 0; i < 4; ++i)
    CHECK(replays.run("step", {images}, work)[0].equal(images + 2.0 / 255));
  CHECK(captures == 1);
  CHECK_THAT(notices.text(), has("not as a CUDA Graph: its results differ"));
}

TEST_CASE("a replay with stale weights is dropped, and the state changes once for each call",
          "[.gpu]") {
  kernels::CudaGraphCache replays;
  const Notices notices;
  const auto total = at::zeros({4}, device());
  TensorVector all_weights;
  for (int call = 1; call <= 5; ++call) {
    // A new tensor each time, where a graph reads the one that it captured.
    const auto weight = all_weights.emplace_back(at::full({4}, 1 + call / 1024.0, device()));
    replays.run(
        "sum", {at::ones({4}, device())},
        [total, weight](const TensorVector& given) {
          return TensorVector{total.add_(given[0] * weight) * 0};
        },
        [&] { return TensorVector{total}; });
  }
  CHECK(total[0].item<double>() == 5 + 15 / 1024.0);
  CHECK_THAT(notices.text(), has("its results differ"));
}

TEST_CASE("steps that do not repeat bit for bit keep a sound graph, and lose one with a stale rate",
          "[.gpu]") {
  const bool stale = GENERATE(false, true);
  kernels::CudaGraphCache replays;
  const Fallbacks fallbacks;
  TensorVector weights;
  for (int i = 0; i < 20; ++i) weights.push_back(uniform(i, {100}));
  uint64_t runs = 0;
  for (int call = 1; call <= 5; ++call) {
    const double rate = stale ? 0.1 + 0.01 * call : 0.1;
    const auto step = [&](const TensorVector& given) {
      const auto rounding = keyed_noise(kernels::Distribution::normal, kernels::RngKey(++runs),
                                        given[0], {1, 100}, weights[0].options());
      for (const auto& weight : weights) weight.sub_(1 + 1e-3 * rounding[0], rate);
      return TensorVector{};
    };
    replays.run("step", {at::arange(1, device())}, step, [&] { return weights; });
  }
  CHECK(replays.replayed() == (stale ? 0 : 2));
  CHECK(fallbacks.texts().size() == (stale ? 1 : 0));
}

TEST_CASE("after a capture that fails, memory, random numbers and other captures still work",
          "[.gpu]") {
  kernels::CudaGraphCache replays;
  const Notices notices;
  const auto waits = [](const TensorVector& given) {
    const auto doubled = given[0] * 2;
    return TensorVector{doubled + doubled.sum().item<double>()};
  };
  const auto one = at::ones({1}, device());
  for (int i = 0; i < 3; ++i) CHECK(replays.run("waits", {one}, waits)[0].item<double>() == 4);
  CHECK_THAT(notices.text(), has("not as a CUDA Graph"));

  CHECK(at::rand({1 << 22}, device()).mean().item<double>() == Approx(0.5).margin(0.01));
  const auto sound = [](const TensorVector& given) { return TensorVector{given[0] * 3}; };
  for (int i = 0; i < 5; ++i)
    CHECK(replays.run("sound", {one * i}, sound)[0].item<double>() == 3 * i);
  CHECK(replays.replayed() == 2);
}

TEST_CASE("graphs share their memory, and each outlives the others", "[.gpu]") {
  constexpr int64_t kFloats = int64_t{1} << 24;
  const auto work = [](const TensorVector& given) {
    return TensorVector{given[0].expand({kFloats}).clone().view({-1, 4}).amax(0)};
  };
  const auto one = at::ones({1}, device());
  work({one});
  auto first = std::make_unique<PooledGraph>(TensorVector{one}, work);
  const int64_t free = kernels::gpu_memory(device()).free;
  const PooledGraph second({one}, work);
  CHECK(free - kernels::gpu_memory(device()).free < kFloats);

  const auto earlier = first->replay({one * 2}).value();
  CHECK(values(second.replay({one * 3}).value()[0]) == std::vector<double>(4, 3));
  CHECK(values(earlier[0]) == std::vector<double>(4, 2));
  first.reset();
  CHECK(values(second.replay({one * 4}).value()[0]) == std::vector<double>(4, 4));
}

TEST_CASE("work that runs out of memory takes that of the graphs, and changes its state once",
          "[.gpu]") {
  kernels::CudaGraphCache replays;
  const Fallbacks fallbacks;
  const auto total = at::zeros({1}, device());
  const auto state = [&] { return TensorVector{total}; };
  bool is_large = false;
  const auto work = [&](const TensorVector& given) {
    total.add_(given[0]);
    if (is_large && PooledGraph::any_on(device())) at::empty({int64_t{1} << 40}, device());
    return TensorVector{};
  };
  const TensorVector one{at::ones({1}, device())};
  for (int i = 0; i < 4; ++i) replays.run("sum", one, work, state);
  is_large = true;
  SECTION("at a comparison") { replays.recheck(), replays.run("sum", one, work, state); }
  SECTION("at its first use") { replays.run("other", one, work, state); }
  CHECK_FALSE(PooledGraph::any_on(device()));
  for (int i = 0; i < 3; ++i) replays.run("sum", one, work, state);
  CHECK(total.item<double>() == 8);
  CHECK(replays.replayed() == 1);
  CHECK_THAT(fallbacks.texts().at(0), has("too little memory"));
}

TEST_CASE("an attack behind other preprocessing does not replay the first one's", "[gpu]") {
  const Notices notices;
  const nn::Classifier model(tiny_model());
  const auto batch = tiny_batch(6);
  const attacks::Pgd attack(Threat::linf(0.03), {.steps = 2});
  const auto mirror = [](const at::Tensor& images) { return images.flip(3); };
  const auto dimmed = model.after([](const at::Tensor& images) { return images * 0.5; });
  const auto mirrored = model.after(mirror);
  CHECK(
      std::set{model.preparation_id(), dimmed.preparation_id(), mirrored.preparation_id()}.size() ==
      3);
  const auto expected = attack(nn::Classifier(tiny_model()).after(mirror), batch);
  for (int i = 0; i < 4; ++i) attack(dimmed, batch);
  CHECK(attack(mirrored, batch).equal(expected));
  CHECK(notices.text().empty());
}

TEST_CASE("an attack with any other option, radius or seed does not replay the first one's graph",
          "[.gpu]") {
  const std::string name = GENERATE("pgd", "apgd-ce", "square", "fmn");
  const auto module = keyed_model({"small-cnn-4", 5, 3, 8, 8});
  const nn::Classifier shared(module);
  auto batch = tiny_batch(3);
  batch.labels = attacks::plain_logits(shared, batch.images).argmax(1);
  const Fallbacks fallbacks;
  const auto found = [&](const nn::Classifier& model, const Options& options, double eps) {
    auto all = options;
    all.emplace("steps", "3");
    return (*attacks::attacks().find(name, all).build(Threat::linf(eps)))(model, batch);
  };
  for (int i = 0; i < 4; ++i) found(shared, {}, 0.01);
  const auto check_as_if_fresh = [&](const Options& options, double eps) {
    CAPTURE(name, options, eps);
    CHECK(found(shared, options, eps).equal(found(module, options, eps)));
  };
  check_as_if_fresh({}, 0.02);
  check_as_if_fresh({{"steps", "2"}}, 0.01);
  for (const auto& [option, value] :
       {std::pair{"step_size", "0.004"}, {"rescale_schedule", "true"}}) {
    if (attacks::attacks().find(name).fields.contains(option))
      check_as_if_fresh({{option, value}}, 0.01);
  }
  ++batch.key->seed;
  check_as_if_fresh({}, 0.01);
  CHECK(fallbacks.texts().empty());
}

TEST_CASE("an attack that keeps recurring has its plans timed, unless it is to be deterministic",
          "[.gpu]") {
  const bool autotunes = GENERATE(true, false);
  const kernels::Autotune autotune(autotunes);
  const Fallbacks fallbacks;
  kernels::use_plans({});
  const nn::Classifier model(keyed_model({"small-cnn-2", 5, 3, 8, 8}));
  const auto batch = tiny_batch(5);
  const attacks::Pgd attack(Threat::linf(0.03), {.steps = 1});
  const auto first = attack(model, batch);
  for (int i = 1; i < kernels::CudaGraphCache::kUsesBeforeTiming; ++i) attack(model, batch);
  CHECK(kernels::named_plans().empty());
  for (int i = 0; i < 5; ++i) CHECK(relative_error(attack(model, batch), first) < 0.01);
  CHECK(kernels::named_plans().empty() != autotunes);
  CHECK(fallbacks.texts().empty());
  kernels::use_plans({});
}

}  // namespace temper::test
