#include <temper/nn/fused/check.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/fused/incremental.h>
#include <temper/nn/guard.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/precision.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::test {
namespace {

using nn::fused::Backend;
using nn::fused::FastPath;

std::pair<at::Tensor, at::Tensor> logits_and_gradient(const nn::Classifier::Forward& forward,
                                                      const at::Tensor& images) {
  const auto input = images.detach().requires_grad_();
  const auto logits = forward(input);
  const auto grad_output = uniform(77, logits.sizes(), logits.scalar_type()) - 0.5;
  return {logits, torch::autograd::grad({logits}, {input}, {grad_output})[0]};
}

void check_equals_plain(const nn::Classifier& model, const at::Tensor& images, Backend backend,
                        double tolerance, nn::Precision precision = nn::Precision::fp32) {
  const nn::BnStateGuard guard(model);
  const auto plain = logits_and_gradient(model, images);
  const nn::Autocast mixed(device(), precision);
  const FastPath fast(model, images, backend);
  REQUIRE(fast.obstacle().empty());
  const auto fused = logits_and_gradient(std::cref(fast), images);
  CHECK(relative_error(fused.first, plain.first) < tolerance);
  // A ReLU at zero within rounding may open on one path only, which shows in its own sample.
  const auto lengths = [](const at::Tensor& batch) { return batch.flatten(1).norm(2, {1}); };
  CHECK((lengths(fused.second - plain.second) / lengths(plain.second)).median().item<double>() <
        20 * tolerance);
  CHECK(relative_error(fused.second, plain.second) < std::min(1000 * tolerance, 0.4));
  CHECK(fast(images).equal(fused.first));
}

struct Reversed : torch::autograd::Function<Reversed> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    return x.sin();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    return {-gradients[0] * context->get_saved_variables()[0]};
  }
};

}  // namespace

TEST_CASE("the fast path equals plain autograd for every architecture, also after an SGD step",
          "[gpu]") {
  const std::string arch =
      GENERATE("resnet-18-5", "resnet-50-2", "resnet-8", "preact-resnet-18-8", "preact-resnet-50-2",
               "wrn-16-2", "small-cnn-3", "dm-wrn-10-1", "dm-preact-resnet-10-4",
               "preact-resnet-raw-nobn-10-4", "torchvision-resnet-10-8", "wrn-10-1");
  const auto type = GENERATE(at::kFloat, at::kDouble);
  const auto backend = GENERATE(Backend::fastest, Backend::portable);
  CAPTURE(arch, type, backend);
  const double tolerance = type == at::kFloat ? 2e-5 : 1e-12;
  const auto module = keyed_model({arch, 7, 3, 13, 10, {{0.4, 0.5, 0.6}, {0.25}}}, type);
  const nn::Classifier model(module);
  const auto images = uniform(1, {5, 3, 13, 10}, type);
  check_equals_plain(model, images, backend, tolerance);

  model(images).square().mean().backward();
  for (const auto& weight : module->parameters()) weight.data().sub_(weight.grad().sign(), 0.01);
  check_equals_plain(model, images, backend, tolerance);
}

TEST_CASE("the fast path takes any batch size and layout", "[gpu]") {
  const nn::Classifier model(keyed_model({"wrn-10-1", 3, 1, 6, 9}));
  for (const int64_t size : {70, 1, 33}) {
    check_equals_plain(model, uniform(size, {size, 1, 9, 6}).transpose(2, 3), Backend::fastest,
                       2e-5);
  }
}

TEST_CASE("the fast path computes in autocast's type", "[gpu]") {
  const nn::Classifier model(tiny_model());
  const auto images = tiny_batch(6).images;
  check_equals_plain(model, images, Backend::fastest, 2e-2, nn::Precision::bf16);
  check_equals_plain(model, images, Backend::fastest, 4e-3, nn::Precision::fp16);
}

TEST_CASE("the GPU's convolutions fuse each kind of block in 16 bits", "[.gpu][hopper]") {
  const Notices notices;
  const std::string arch =
      GENERATE("resnet-14-8", "preact-resnet-14-8", "preact-resnet-raw-nobn-14-8", "dm-wrn-16-1");
  const bool normalises = GENERATE(false, true);
  CAPTURE(arch, normalises);
  nn::ModelSpec spec{arch, 7, 3, 8, 6};
  if (normalises) spec.normalisation = {{0.4, 0.5, 0.6}, {0.25}};
  check_equals_plain(keyed_model(spec), uniform(1, {5, 3, 8, 6}), Backend::fastest, 4e-3,
                     nn::Precision::fp16);
  CHECK(notices.text().empty());
}

TEST_CASE("the check finds a lost skip connection, a fault in one copy, and stale weights") {
  const auto precision = GENERATE(nn::Precision::fp32, nn::Precision::bf16);
  const auto weights = (uniform(1, {9, 8, 8, 3, 3}) - 0.5) * 0.4;
  const auto network = [&](const at::Tensor& from,
                           const std::function<at::Tensor(const at::Tensor&)>& skip) {
    return nn::Classifier::Forward([from, skip](const at::Tensor& images) {
      auto x = images;
      for (int64_t block = 0; block < 9; ++block)
        x = (block == 4 ? skip(x) : x) + at::conv2d(at::silu(x), from[block], {}, 1, 1);
      return x.mean({2, 3});
    });
  };
  const auto sound = network(weights, std::identity());
  const auto finding = [&](const nn::Classifier::Forward& fast) {
    const nn::Autocast mixed(device(), precision);
    return nn::fused::find_disagreement(sound, fast, uniform(2, {4, 8, 6, 6}), 32);
  };
  CHECK(finding(sound).empty());
  // A skip connection that loses a quarter of its gradient, or all of it in one image of the block.
  CHECK_THAT(
      finding(network(weights, [](const at::Tensor& x) { return x.lerp(x.detach(), 0.25); })),
      has("gradient differs"));
  CHECK_THAT(finding(network(weights,
                             [](const at::Tensor& x) {
                               return at::cat({x.slice(0, 0, -1), x.slice(0, -1).detach()});
                             })),
             has("gradient differs"));
  CHECK_THAT(finding(network(weights * 1.05, std::identity())), has("logits differ"));
}

TEST_CASE("a built-in model is recorded once, and another each time") {
  const auto module = tiny_model();
  const auto images = tiny_batch(4).images;
  const bool built_in = GENERATE(true, false);
  const auto model =
      built_in ? nn::Classifier(module)
               : nn::Classifier([&](const at::Tensor& x) { return module->forward(x); }, module);
  const auto convolutions_in_setup = [&] {
    const nn::BnStateGuard guard(model);
    int count = 0;
    const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
      count += op.schema().name() == "aten::conv2d" ? 1 : 0;
      op.callBoxed(stack);
    });
    CHECK(FastPath(model, images).obstacle().empty());
    return count;
  };
  CHECK(convolutions_in_setup() > 0);
  CHECK((convolutions_in_setup() == 0) == built_in);
  CHECK_THAT(FastPath(model, images).obstacle(), has("batch's statistics"));
}

TEST_CASE("a user's model made of known operations takes the fast path", "[gpu]") {
  const auto weight = [](uint64_t seed, at::IntArrayRef sizes) {
    return uniform(seed, sizes) - 0.5;
  };
  const nn::Classifier model([&](const at::Tensor& images) {
    const auto stem =
        at::silu(at::conv2d(images * 2 - 1, weight(1, {6, 3, 3, 2}), weight(2, {6}), 1, "same"));
    const auto grouped = at::conv2d(stem, weight(3, {6, 2, 3, 3}), {}, 1, 2, 2, 3);
    const auto pooled = at::avg_pool2d(at::max_pool2d(grouped.relu() + stem + stem, 3, 2, 1), 2);
    return at::linear(pooled.reshape({at::_ops::sym_size_int::call(images, 0).expect_int(), -1}),
                      weight(4, {4, 24}));
  });
  check_equals_plain(model, uniform(1, {3, 3, 8, 8}), GENERATE(Backend::fastest, Backend::portable),
                     2e-5);
}

TEST_CASE("operations without a layer run between the fused ones, at any batch size", "[gpu]") {
  const auto mix = uniform(1, {16, 16}) - 0.5;
  const auto row = uniform(2, {1, 1, 1, 16}) - 0.5;
  const auto stem = uniform(3, {16, 3, 3, 3}) - 0.5;
  const auto by_pixel = [](const at::Tensor& x) { return x.permute({0, 2, 3, 1}); };
  using Case = std::pair<std::string, nn::Classifier::Forward>;
  const std::vector<Case> cases{
      {"aten::scaled_dot_product_attention",
       [&](const at::Tensor& x) {
         const auto tokens =
             at::cat({row[0].expand({x.size(0), -1, -1}), x.flatten(2).transpose(1, 2)}, 1);
         const auto normal = at::layer_norm(tokens, 16, row.flatten(), mix[0]);
         const auto parts = at::linear(normal, at::cat({mix, mix.t(), -mix}))
                                .view({x.size(0), -1, 3, 2, 8})
                                .permute({2, 0, 3, 1, 4})
                                .unbind();
         const auto attended = at::scaled_dot_product_attention(parts[0], parts[1], parts[2]);
         return (tokens + at::gelu(at::linear(attended.transpose(1, 2).flatten(2), mix)))
             .select(1, 0);
       }},
      {"aten::mean",
       [&](const at::Tensor& x) {
         const auto lengths = at::linalg_vector_norm(by_pixel(x), 2, {{1, 2}}, true);
         const auto shares = lengths / (lengths.mean(-1, true) + 1e-6);
         const auto normal = by_pixel(x) + at::addcmul(row * 2, row, by_pixel(x) * shares);
         return at::linear(normal, mix, mix[1]).relu().permute({0, 3, 1, 2}).mean({2, 3});
       }},
      {"aten::sigmoid",
       [&](const at::Tensor& x) {
         return (x * at::conv2d(x.mean({2, 3}, true), mix.view({16, 16, 1, 1})).sigmoid())
             .mean({2, 3});
       }},
      {"a custom backward",
       [&](const at::Tensor& x) { return (Reversed::apply(x) * x.exp()).mean({2, 3}); }},
      {"aten::detach",
       [&](const at::Tensor& x) { return (x + (x.tanh() - x).detach()).amax({2, 3}).squeeze(); }},
      {"", [&](const at::Tensor& x) {
         const auto two = at::cat({x, x.relu()}, 1);
         return (at::cat({x, x.relu(), at::silu(two)}, 1) * 2).mean({2, 3});
       }}};
  for (const auto& [unfused, head] : cases) {
    CAPTURE(unfused);
    const nn::Classifier model(
        [&](const at::Tensor& images) { return head(at::conv2d(images, stem)); });
    const auto names = FastPath(model, uniform(1, {4, 3, 6, 5})).unfused();
    CHECK((unfused.empty() ? names.empty() : std::ranges::count(names, unfused) == 1));
    for (const int64_t size : {1, 7, 55})
      check_equals_plain(model, uniform(size, {size, 3, 6, 5}), Backend::fastest, 2e-5);
    stem.mul_(0.9), row.neg_();
    check_equals_plain(model, uniform(1, {5, 3, 6, 5}), Backend::portable, 2e-5);
    check_equals_plain(model, uniform(1, {5, 3, 6, 5}), Backend::fastest, 3e-2,
                       nn::Precision::bf16);
  }
}

TEST_CASE("a model that is recorded again follows its changed constants at any batch size") {
  const auto weight = uniform(1, {16, 3, 3, 3});
  double level = 1;
  int passes_of_three = 0;
  const nn::Classifier model([&](const at::Tensor& x) {
    passes_of_three += x.size(0) == 3 ? 1 : 0;
    const auto maps = at::conv2d(x, weight).view({x.size(0), 4, -1}).tanh();
    return at::cat({maps, at::full({x.size(0), 1, maps.size(2)}, level, x.options())}, 1).mean(2);
  });
  check_equals_plain(model, uniform(2, {5, 3, 4, 4}), Backend::fastest, 1e-5);
  const int before = passes_of_three;
  level = 2;
  check_equals_plain(model, uniform(3, {7, 3, 4, 4}), Backend::fastest, 1e-5);
  CHECK(passes_of_three == before);
}

TEST_CASE("DenseNet is fused whole, and --verbose says so") {
  const Notices notices;
  set_verbose(true);
  check_equals_plain(keyed_model({"densenet-121-2", 4, 3, 8, 8}), uniform(1, {3, 3, 8, 8}),
                     Backend::fastest, 2e-5);
  set_verbose(false);
  CHECK_THAT(notices.text(), has("not fused: nothing"));
}

TEST_CASE("computing only the changed pixels gives the whole pass's logits") {
  if (!kernels::tuned_cpu_layers() || !device().is_cpu()) SKIP("this is the oneDNN back end's");
  const std::string arch = GENERATE("wrn-10-1", "dm-wrn-10-1", "resnet-8");
  const nn::Classifier model(keyed_model({arch, 7, 3, 32, 27, {{0.4, 0.5, 0.6}, {0.25}}}));
  const nn::BnStateGuard guard(model);
  auto best = uniform(1, {9, 3, 32, 27});
  auto samples = at::arange(9) % 8;
  REQUIRE(FastPath(model, best).obstacle().empty());
  auto& engine = *model.engines().idle.at(0).engine;
  nn::fused::Incremental incremental(engine);
  REQUIRE(incremental.pays(9));
  for (int64_t query = 0; query < 40; ++query) {
    CAPTURE(arch, query);
    const auto proposal = best.clone();
    for (int64_t row = 0; row < best.size(0); ++row) {
      const int64_t draw = query * 7 + row * 13;
      proposal[row]
          .slice(1, draw % 32, draw % 32 + query % 5)
          .slice(2, draw % 27, draw % 27 + 3)
          .neg_()
          .add_(1);
    }
    REQUIRE(relative_error(incremental.forward(proposal, samples),
                           engine.forward(proposal, nullptr)) < 2e-6);
    if (query % 3 == 0) best = proposal;
    if (query == 20) best = best.slice(0, 1).flip(0), samples = samples.slice(0, 1).flip(0);
    if (query == 30) samples = samples.roll(1);
  }
}

TEST_CASE("the fast path falls back, with a notice, from what it cannot vouch for") {
  const auto images = uniform(1, {3, 2, 4, 4});
  const auto check_steps_aside = [&](const char* cause, const nn::Classifier::Forward& layer) {
    const Notices notices;
    const nn::Classifier model([&](const at::Tensor& x) { return layer(x).mean({2, 3}); });
    const FastPath fast(model, images);
    CHECK_THAT(fast.obstacle(), has(cause));
    CHECK_THAT(notices.text(), has("plain autograd"));
    CHECK(logits_and_gradient(std::cref(fast), images)
              .second.equal(logits_and_gradient(model, images).second));
  };
  check_steps_aside("aten::tanh", [](const at::Tensor& x) { return x.tanh(); });
  check_steps_aside("aten::item",
                    [](const at::Tensor& x) { return x.sum().item<double>() > 0 ? x : -x; });
  const auto weight = uniform(2, {2, 2, 1, 1});
  const auto behind_a_layer = [&](const char* cause, const nn::Classifier::Forward& layer) {
    check_steps_aside(cause, [&](const at::Tensor& x) { return layer(at::conv2d(x, weight)); });
  };
  behind_a_layer("rest of the batch",
                 [](const at::Tensor& x) { return x - 0.01 * x.mean(0, true); });
  behind_a_layer("aten::mul changes", [](const at::Tensor& x) { return x.tanh() * x.size(0); });
  behind_a_layer("aten::add changes", [](const at::Tensor& x) {
    const auto on_host = x.detach().cpu().contiguous();
    return x.tanh() + 1e-6 * *on_host.const_data_ptr<float>();
  });
  behind_a_layer("a constant changes", [](const at::Tensor& x) {
    return x.tanh() + at::arange(x.size(0), x.options()).view({-1, 1, 1, 1});
  });
  behind_a_layer("changed in place", [](const at::Tensor& x) {
    x.select(1, 0).mul_(2);
    return x;
  });
  behind_a_layer("is random", [](const at::Tensor& x) { return x + 0 * at::rand_like(x); });
  check_steps_aside("logits differ", [](const at::Tensor& x) { return x * x.size(0); });
  check_steps_aside("gradient differs", [](const at::Tensor& x) {
    auto hidden = x.relu().clone();
    const c10::impl::ExcludeDispatchKeyGuard unrecorded(c10::DispatchKey::DeferredInit);
    return hidden.lerp_(hidden.detach().clone(), 0.1);
  });
  check_steps_aside("backward hook", [](const at::Tensor& x) {
    auto hidden = x.relu();
    if (hidden.requires_grad())
      hidden.register_hook([](const at::Tensor& gradient) { return gradient * 0.9; });
    return hidden;
  });
}

}  // namespace temper::test
