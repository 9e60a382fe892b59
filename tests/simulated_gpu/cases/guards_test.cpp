// Plants a fault against each of the simulated GPU's own guards.
#include <temper/kernels/graph_pool.h>
#include <temper/kernels/launch.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/simulated.h>

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace temper::test {
namespace {

/// What `action` writes to stderr in a process of its own, if that ends badly.
std::string last_words_of(const std::function<void()>& action) {
  const TempFolder folder;
  const auto log = folder.write("log", "");
  const pid_t child = fork();
  if (child == 0) {
    dup2(open(log.c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0 ? "" : io::read_file(log);
}

/// Has a kernel write `count` values.
void fill_by_kernel(const at::Tensor& floats, int64_t count) {
  const auto sample = at::zeros({1}, at::TensorOptions(device()).dtype(at::kLong));
  kernels::launch(kernels::bodies::Noise<float>{kernels::elements<float>(floats),
                                                kernels::elements<int64_t>(sample),
                                                count,
                                                {},
                                                false,
                                                nullptr},
                  device(), 1, count);
}

}  // namespace

TEST_CASE("the simulated GPU keeps its memory and the host's apart", "[.simulated]") {
  require_simulated_gpu();
  const auto [on_host, on_device] = std::pair(at::ones({4}), at::ones({4}, device()));
  const auto on_other = at::ones({4}, at::Device(at::kCUDA, 1));
  CHECK(last_words_of([&] { fill_by_kernel(on_device, 4); }).empty());
  CHECK_THAT(last_words_of([&] { *on_device.data_ptr<float>() = 0; }), has("the host has touched"));
  CHECK_THAT(last_words_of([&] { fill_by_kernel(on_host, 4); }), has("touched a CPU tensor"));
  CHECK_THAT(last_words_of([&] { fill_by_kernel(on_other, 4); }), has("another device's memory"));
  CHECK_THAT(last_words_of([&] { fill_by_kernel(at::ones({4}, device()), 5); }),
             has("beyond the end"));
  CHECK_THROWS_WITH(on_device + on_host, has("same device"));
  CHECK_THROWS_WITH(on_device + on_other, has("same device"));
  CHECK(at::empty({4}, device()).isnan().all().item<bool>());
}

TEST_CASE("a simulated graph computes nothing at its capture, and then only by address",
          "[.simulated]") {
  require_simulated_gpu();
  const auto total = at::ones({4}, device());
  auto addend = at::ones({4}, device());
  const auto step = at::ones({});
  const auto graph =
      kernels::capture_graph(device(), [&] { total.add_(addend).add_(step); }, nullptr);
  CHECK(total.sum().item<int>() == 4);
  step.fill_(100);
  graph->replay();
  CHECK(total.sum().item<int>() == 12);
  addend.reset();
  CHECK_THAT(last_words_of([&] { graph->replay(); }), has("memory that has been freed"));
  CHECK_THROWS_WITH(
      kernels::capture_graph(device(), [&] { total.cpu(); }, nullptr), has("not permitted"));
}

TEST_CASE("a simulated graph's memory counts as taken for as long as it lives", "[.simulated]") {
  require_simulated_gpu();
  const auto free = [] { return kernels::gpu_memory(device()).free; };
  const int64_t before = free();
  auto graph = kernels::capture_graph(device(), [] { at::zeros({1 << 20}, device()); }, nullptr);
  CHECK(before - free() >= 4 << 20);
  graph.reset();
  CHECK(free() == before);
}

}  // namespace temper::test
