#include <temper/apps/process/program.h>
#include <temper/core/error.h>
#include <temper/core/monitor.h>
#include <temper/core/notice.h>
#include <temper/dist/launch.h>
#include <temper/dist/stop.h>
#include <temper/io/file.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/gpu_level.h>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <malloc.h>

#include <csignal>
#include <fstream>
#include <iostream>

namespace temper::apps {
namespace {

/// Each step frees and allocates the same large tensors. glibc would return them to the system, and
/// every page would fault again.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

}  // namespace

at::Device take_device(engine::DeviceChoice choice) {
  const auto device = engine::choose_device(choice);
  if (device.is_cpu()) return device;
  at::globalContext().setDeterministicCuDNN(true);
  at::accelerator::setDeviceIndex(device.index());
  return device;
}

int Program::run(const std::function<int()>& body) {
  keep_freed_memory();
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes then gets a message, like a full disk
  try {
    if (dist::Placement::from_environment().rank != 0)
      set_notice_handler([](const std::string& /*text*/) {});
    const int exit_code = body();
    if (!std::cout.flush()) throw std::runtime_error("cannot write the result to stdout");
    if (group_->leads()) write_exit_code(exit_code);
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
        "out of GPU memory; lower the batch size, share the batch among more GPUs with --nproc, or "
        "try TEMPER_GPU_LEVEL=plain\n(" +
            message.substr(0, message.find(" is free")) + " is free)",
        1);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    const auto advice = kernels::advice_for_fault(error);
    return report(message_of(error) + (advice.empty() ? "" : "\n" + advice), 1);
  }
}

int Program::report(const std::string& cause, int exit_code) const {
  write_exit_code(exit_code);
  group_->fail(cause, exit_code);
  std::cerr << "error: " + cause + "\n";
  return exit_code;
}

void Program::keep_exit_code_in(const std::string& file) {
  const auto path = io::expand_home(file);
  if (dist::Placement::from_environment().rank == 0) {
    if (exists(path) && (!is_regular_file(path) || file_size(path) > 4))
      refuse(path.string(), " holds something other than an exit code; choose another --exit-file");
    if (!std::ofstream(path)) refuse("cannot write the --exit-file ", path.string());
    remove(path);
  }
  exit_file_ = path;
}

void Program::write_exit_code(int exit_code) const {
  if (!exit_file_.empty()) std::ofstream(exit_file_) << exit_code << "\n";
}

std::optional<int> Program::delegate(int ranks) const {
  const auto placement = dist::Placement::from_environment();
  if (ranks == 1 || placement.launcher == "--nproc") return std::nullopt;
  if (placement.size > 1)
    refuse("--nproc starts ranks, but ", placement.launcher, " has started them already");
  return dist::launch(ranks, arguments_);
}

std::shared_ptr<dist::Group> Program::join(at::Device device, const dist::JoinOptions& options) {
  group_ = dist::join(device, options);
  if (device.is_cuda() && options.backend != dist::Backend::gloo && dist::built_with_nccl() &&
      group_->size() > 1)
    engine::check_own_cards(group_->gather_text(kernels::gpu_model(device).identity));
  dist::catch_stop_signals();
  return group_;
}

}  // namespace temper::apps
