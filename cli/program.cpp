#include <temper/cli/program.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/data/download.h>
#include <temper/dist/launch.h>
#include <temper/dist/stop.h>
#include <temper/io/image.h>
#include <temper/io/members.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/layers.h>
#include <temper/version.h>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <malloc.h>
#include <torch/version.h>

#include <csignal>
#include <iostream>

namespace temper::cli {
namespace {

/// Each step frees and allocates the same large tensors. glibc would return them to the system, and
/// every page would fault again.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

}  // namespace

std::string version() {
  const auto part = [](bool present, const char* name) {
    return c10::str(present ? " +" : " -", name);
  };
  return c10::str("Temper " TEMPER_VERSION " (libtorch " TORCH_VERSION ")",
                  part(kernels::tuned_cpu_layers() != nullptr, "oneDNN"),
                  part(io::reads_images(), "OpenCV"), part(io::reads_archives(), "libarchive"),
                  part(data::can_download(), "libcurl"), part(kernels::built_with_cuda(), "CUDA"));
}

at::Device choose_device(DeviceChoice choice) {
  if (choice == DeviceChoice::cpu) return at::kCPU;
  const bool able = kernels::built_with_cuda();
  const int count = able && at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  if (count == 0 && choice == DeviceChoice::automatic) return at::kCPU;
  if (count == 0) {
    refuse("the device is \"cuda\", but ",
           able ? "libtorch finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
                : "this build has no CUDA; build with TEMPER_CUDA=1 ./run",
           ", or choose \"cpu\" or \"auto\"");
  }
  at::globalContext().setDeterministicCuDNN(true);  // so that resuming is exact
  const auto index =
      static_cast<at::DeviceIndex>(dist::Placement::from_environment().local_rank % count);
  at::accelerator::setDeviceIndex(index);
  return {at::kCUDA, index};
}

int Program::run(const std::function<int()>& body) {
  keep_freed_memory();
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes then gets a message, like a full disk
  try {
    if (dist::Placement::from_environment().rank != 0)
      set_notice_handler([](const std::string& /*text*/) {});
    const int exit_code = body();
    group_->barrier();
    return exit_code;
  } catch (const Stopped& stopped) {
    if (group_->leads()) std::cerr << stopped.what() << "\n";
    // A launcher may kill the others as soon as one has left.
    return run([] { return dist::kStoppedExitCode; });
  } catch (const InputError& error) {
    return report(error.what(), kWrongInputExitCode);
  } catch (const c10::OutOfMemoryError& error) {
    const auto message = message_of(error);
    return report(
        "out of GPU memory; lower the batch size, share the batch among more GPUs with "
        "--nproc, or train in bf16\n(" +
            message.substr(0, message.find(" is free")) + " is free)",
        1);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(message_of(error), 1);
  }
}

int Program::report(const std::string& cause, int exit_code) const {
  group_->fail(cause, exit_code);
  std::cerr << "error: " + cause + "\n";
  return exit_code;
}

std::optional<int> Program::delegate(int ranks) const {
  const auto placement = dist::Placement::from_environment();
  if (ranks == 1 || placement.launcher == "--nproc") return std::nullopt;
  if (placement.size > 1)
    refuse("--nproc starts ranks, but ", placement.launcher, " has started them already");
  auto command = arguments_;
  command.front() = std::filesystem::read_symlink("/proc/self/exe");
  return dist::launch(ranks, command);
}

std::shared_ptr<dist::Group> Program::join(at::Device device, const dist::JoinOptions& options) {
  group_ = dist::join(device, options);
  dist::catch_stop_signals();
  return group_;
}

}  // namespace temper::cli
