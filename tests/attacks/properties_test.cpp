#include <temper/tests/support/attacks.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <random>

namespace temper::test {

TEST_CASE("every attack stays in the ball and in range, and leaves no trace, on any batch") {
  const auto [norm, order, scale] =
      GENERATE(table<std::string, double, double>({{"linf", HUGE_VAL, 1.0 / 400},
                                                   {"l2", 2, 1.0 / 110},
                                                   {"l1", 1, 1.0 / 110},
                                                   {"l0", 0, 1.0 / 20}}));
  const auto name = GENERATE_COPY(from_range(attacks_in(norm)));
  const Fallbacks fallbacks;
  std::mt19937 random(norm.back());  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 6; ++trial) {
    const std::array sizes{up_to(4), up_to(3), up_to(11), up_to(11)};
    const auto type = trial % 2 == 0 ? at::kFloat : at::kDouble;
    const double eps = std::min(static_cast<double>(up_to(100)) * scale,
                                static_cast<double>(sizes[1] * sizes[2] * sizes[3]));
    CAPTURE(name, norm, trial, sizes, eps);

    // Many pixels lie on a bound.
    auto images = (1.4 * uniform(trial, sizes, type) - 0.2).clamp(0, 1);
    if (trial % 3 == 1) images = images.contiguous(at::MemoryFormat::ChannelsLast);
    if (trial % 3 == 2) images = images.repeat_interleave(2, 3).slice(3, 1, 2 * sizes[3], 2);
    const auto module =
        keyed_model({"small-cnn-2", 1 + up_to(5), sizes[1], sizes[2], sizes[3]}, type);
    const auto batch = as_predicted(module, {images});
    const auto clean = images.clone();
    const auto before = snapshot(*module);
    const auto& generator = at::globalContext().defaultGenerator(device());
    const auto draws = generator.get_state();

    const auto blueprint = attacks::attacks().find(name);
    blueprint.fields.set("steps", int64_t{5});
    const auto result = blueprint.build(Threat::named(norm, eps))->run(module, batch);

    const auto& found = result.adversarial;
    REQUIRE((found.sizes() == clean.sizes() && found.scalar_type() == type));
    const auto lengths = (found.to(at::kDouble) - clean).flatten(1).norm(order, {1});
    CHECK(lengths.max().item<double>() <= eps + 64 * rounding(type));
    CHECK(found.clamp(0, 1).equal(found));
    CHECK(result.success.equal(as_predicted(module, {found}).labels != batch.labels));
    CHECK(images.equal(clean));
    CHECK(snapshot(*module).equal(before));
    CHECK(generator.get_state().equal(draws));
  }
  for (const auto& text : fallbacks.texts()) CHECK_THAT(text, !has("plain version"));
}

TEST_CASE("an attack refuses a norm that it is not defined for, and a missing bound") {
  for (const std::string norm : {"linf", "l2", "l1", "l0"}) {
    for (const auto& name : attacks::attacks().names()) {
      CAPTURE(norm, name);
      const auto said = refusal([&] { attacks::attacks().find(name).build(Threat::named(norm)); });
      CHECK_THAT(said,
                 has(std::ranges::count(attacks_in(norm), name) > 0 ? "accepted"
                                                                    : "is not defined for the"));
    }
  }
  const auto square = attacks::attacks().find("square").build(Threat::unbounded("l2"));
  CHECK_THAT(refusal([&] { square->run(lin_model(), lin_batch()); }), has("needs an epsilon"));
}

}  // namespace temper::test
