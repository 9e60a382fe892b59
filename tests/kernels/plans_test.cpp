#include <temper/kernels/cuda/trial.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/plain/convolution.h>
#include <temper/kernels/plans.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {
namespace {

using kernels::cuda::Job;
using kernels::cuda::Pass;

kernels::ConvolutionShape window(const kernels::Extent& input, int64_t outputs, int64_t kernel,
                                 int64_t stride, int64_t pad_before) {
  const auto side = [&](int64_t size) {
    return (size + pad_before + kernel / 2 - kernel) / stride + 1;
  };
  return {.input = input,
          .output = {outputs, side(input[1]), side(input[2])},
          .kernel = {kernel, kernel},
          .stride = {stride, stride},
          .pad_before = {pad_before, pad_before},
          .pad_after = {kernel / 2, kernel / 2}};
}

/// With every part of the epilogue, on values that a Trial replaces.
Job job_of(const kernels::ConvolutionShape& shape, int64_t samples, Pass pass, at::ScalarType type,
           kernels::Activation activation) {
  const auto options = at::TensorOptions(device()).dtype(type);
  const auto maps = [&](const kernels::Extent& extent) {
    return kernels::plain::empty_maps(samples, extent, options);
  };
  const bool forward = pass == Pass::forward;
  Job job{shape, pass, maps(forward ? shape.input : shape.output)};
  if (pass == Pass::weight_gradient) {
    job.layer_input = maps(shape.input);
    return job;
  }
  const auto result = job.empty_result();
  const auto by_channel = at::empty({result.size(1)}, options.dtype(at::kFloat));
  const bool relu = activation == kernels::Activation::relu;
  job.epilogue = {
      .scale = by_channel, .activation = activation, .added = result, .added_before = relu};
  if (forward) {
    job.epilogue.bias = job.epilogue.shift = by_channel;
    job.epilogue.keeps_sum = job.epilogue.keeps_local_grad = true;
  } else {
    job.epilogue.local_grad =
        relu ? at::empty({result.numel() / 8}, options.dtype(at::kByte)) : result;
  }
  return job;
}

}  // namespace

TEST_CASE("Temper's convolution gives ATen's results in every tile size", "[.hopper]") {
  if (kernels::gpu_level(device()) != kernels::GpuLevel::hopper) SKIP("needs the level hopper");
  const auto [shape, samples] = GENERATE(
      std::tuple(window({8, 9, 7}, 24, 3, 1, 1), 3),
      std::tuple(window({72, 6, 5}, 168, 3, 2, 1), 2),
      std::tuple(window({40, 8, 8}, 16, 1, 2, 0), 5), std::tuple(window({16, 8, 6}, 8, 3, 2, 0), 1),
      // More tiles than a card has multiprocessors, so that its queues go round.
      std::tuple(window({96, 4, 4}, 8, 3, 1, 1),
                 50 * kernels::gpu_model(device()).multiprocessors));
  const auto pass = GENERATE(Pass::forward, Pass::input_gradient);
  const auto [type, activation] = GENERATE(std::tuple(at::kBFloat16, kernels::Activation::relu),
                                           std::tuple(at::kHalf, kernels::Activation::silu));
  kernels::cuda::Trial trial(job_of(shape, samples, pass, type, activation));
  const auto plans = hopper_plans(trial.job());
  REQUIRE(plans.size() == 6);
  for (const auto& plan : plans) {
    CAPTURE(trial.job().kind(), plan.name);
    CHECK(trial.find_fault(plan).empty());
  }
}

TEST_CASE("cuDNN's plans give ATen's results, fused or not, and are found again by name",
          "[.gpu]") {
  if (kernels::cuda::cudnn_version() <= 1) SKIP("needs cuDNN itself");
  const auto pass = GENERATE(Pass::forward, Pass::input_gradient, Pass::weight_gradient);
  const bool fused = pass != Pass::weight_gradient && GENERATE(false, true);
  const auto activation = pass == Pass::forward && GENERATE(false, true)
                              ? kernels::Activation::relu
                              : kernels::Activation::silu;
  kernels::cuda::Trial trial(
      job_of(window({64, 8, 8}, 64, 3, 1, 1), 32, pass, at::kBFloat16, activation));
  CAPTURE(trial.job().kind(), fused);
  const auto plans = cudnn_plans(trial.job(), fused);
  REQUIRE_FALSE(plans.empty());
  for (const auto& plan : plans) CHECK(trial.find_fault(plan).empty());
  CHECK(cudnn_plans(trial.job(), fused, plans.back().name).at(0).name == plans.back().name);
}

TEST_CASE("in float32, the plan with the channels first gives the same results", "[.gpu]") {
  kernels::cuda::Trial trial(job_of(window({8, 9, 7}, 16, 3, 2, 0), 3,
                                    GENERATE(Pass::forward, Pass::input_gradient), at::kFloat,
                                    kernels::Activation::silu));
  CHECK(trial.find_fault(channels_first_plans(trial.job()).at(0)).empty());
}

TEST_CASE("a plan's trial finds a lost skip connection, one wrong pixel and a wrong mask",
          "[.gpu]") {
  kernels::cuda::Trial trial(job_of(window({16, 16, 16}, 16, 3, 1, 1), 16, Pass::forward,
                                    at::kBFloat16, kernels::Activation::relu));
  const auto fault_of = [&](const std::function<void(Job&)>& before,
                            const std::function<void(kernels::cuda::EpilogueResults&)>& after) {
    return trial.find_fault({"planted", [&](Job job) {
                               if (before) before(job);
                               auto results = kernels::cuda::aten_plan().run(job);
                               if (after) after(results);
                               return results;
                             }});
  };
  CHECK(fault_of({}, {}).empty());
  CHECK(fault_of([](Job& job) { job.epilogue.added.reset(); }, {}) == "its results differ");
  CHECK(fault_of({}, [](auto& of) { of.sum[9].select(1, 15).select(1, 15).zero_(); }) ==
        "its sums differ");
  CHECK(fault_of({}, [](auto& of) { of.local_grad.narrow(0, 100, 4).bitwise_not_(); }) ==
        "its slopes differ");

  // The plan before it has just freed memory with the right results in it.
  trial.seconds(kernels::cuda::aten_plan());
  const auto nothing = [](const Job& job) { return room_for(job.epilogue, job.empty_result()); };
  CHECK(trial.find_fault({"writes nothing", nothing}) == "its results differ");
}

TEST_CASE("plans are named only by timing, and a name that is gone gets a notice", "[.gpu]") {
  const Notices notices;
  const kernels::cuda::Trial trial(job_of(window({8, 5, 3}, 8, 3, 1, 1), 5, Pass::forward,
                                          at::kBFloat16, kernels::Activation::relu));
  kernels::use_plans({});
  const auto untimed = run(trial.job()).output;
  CHECK(kernels::named_plans().empty());
  {
    const kernels::PlanTiming timing;
    run(trial.job());
  }
  CHECK(kernels::named_plans().contains(trial.job().kind()));
  CHECK(notices.text().empty());

  kernels::use_plans({{trial.job().kind(), "Temper 1x1"}});
  CHECK(relative_error(run(trial.job()).output, untimed) < 0.01);
  CHECK_THAT(notices.text(), has("no plan 'Temper 1x1'"));
  kernels::use_plans({});
}

}  // namespace temper::test
