#include <temper/apps/process/program.h>
#include <temper/apps/process/sweep.h>
#include <temper/core/monitor.h>
#include <temper/dist/launch.h>
#include <temper/dist/stop.h>
#include <temper/io/folder_lock.h>
#include <temper/report/table.h>

#include <ATen/Parallel.h>
#include <c10/util/env.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <span>
#include <thread>

namespace temper::apps {
namespace {

constexpr const char* kRunVariable = "TEMPER_SWEEP_RUN";

io::Path log_of(const Grid::Run& run) { return run.folder.string() + ".log"; }

/// The sweep's own exit code is the one that belongs there.
void drop_exit_file(std::vector<std::string>& command) {
  const auto flag = std::ranges::find_if(
      command, [](const std::string& word) { return word.starts_with("--exit-file"); });
  if (flag != command.end()) command.erase(flag, flag + (*flag == "--exit-file" ? 2 : 1));
}

class SweepProcesses {
 public:
  SweepProcesses(const Grid& grid, std::vector<std::string> command,
                 const std::vector<std::string>& slots)
      : grid_(grid), command_(std::move(command)) {
    for (const auto& gpus : slots) slots_.push_back({gpus});
  }

  int run() {
    bool passed_on = false;
    for (bool busy = true; busy; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      const bool passes_on = dist::stop_requested() && !std::exchange(passed_on, true);
      busy = false;
      for (Slot& slot : slots_) {
        if (int status = 0; slot.process != 0 && waitpid(slot.process, &status, WNOHANG) != 0)
          finish(slot, status);
        if (slot.process == 0 && started_ < grid_.runs.size() && !passed_on) start(slot);
        if (slot.process != 0 && passes_on) kill(slot.process, SIGTERM);
        busy = busy || slot.process != 0;
      }
    }
    if (passed_on) throw Stopped("Stopped, and saved; the same command goes on.");
    if (failures_ > 0)
      std::cerr << c10::str("error: ", failures_, " of ", grid_.runs.size(),
                            " runs failed; the same command tries them again\n");
    return exit_code_;
  }

 private:
  struct Slot {
    std::string gpus;
    pid_t process = 0;
    size_t run = 0;
  };

  void start(Slot& slot) {
    slot.run = started_++;
    c10::utils::set_env(kRunVariable, std::to_string(slot.run).c_str());
    if (!slot.gpus.empty()) c10::utils::set_env("CUDA_VISIBLE_DEVICES", slot.gpus.c_str());
    const auto log = log_of(grid_.runs[slot.run]);
    slot.process = dist::start_process(command_, log);
    tell(slot, c10::str("started", slot.gpus.empty() ? "" : " on GPU " + slot.gpus, "; its log is ",
                        log.string()));
  }

  void finish(Slot& slot, int status) {
    slot.process = 0;
    if (status == 0) return tell(slot, "finished");
    if (dist::stop_requested()) return;
    const auto log = log_of(grid_.runs[slot.run]);
    const auto text = is_regular_file(log) ? io::read_file(log) : "";
    const auto cause =
        WIFSIGNALED(status)
            ? c10::str("signal ", WTERMSIG(status))
            : split(text.substr(std::min(text.rfind("error: "), text.size())), '\n').front();
    tell(slot, "failed: " + (cause.empty() ? "see " + log.string() : cause));
    if (failures_++ == 0) exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }

  void tell(const Slot& slot, const std::string& news) const {
    std::cerr << report::printable(c10::str("run ", slot.run + 1, " of ", grid_.runs.size(), ", ",
                                            grid_.runs[slot.run].folder.filename().string(), ": ",
                                            news)) +
                     "\n";
  }

  const Grid& grid_;
  std::vector<std::string> command_;
  std::vector<Slot> slots_;
  size_t started_ = 0;
  int failures_ = 0;
  int exit_code_ = 0;
};

}  // namespace

std::optional<size_t> own_run(const Grid& grid) {
  for (const char* variable : {kRunVariable, "SLURM_ARRAY_TASK_ID"}) {
    const auto text = c10::utils::get_env(variable);
    if (!text) continue;
    const double number = parse_number(*text).value_or(-1);
    if (number < 0 || number >= static_cast<double>(grid.runs.size()))
      refuse(variable, " is ", *text, ", but this sweep needs --array=0-", grid.runs.size() - 1);
    return static_cast<size_t>(number);
  }
  return std::nullopt;
}

std::vector<std::string> device_slots(const std::vector<std::string>& gpus, size_t ranks,
                                      std::optional<size_t> jobs) {
  const size_t groups = std::max<size_t>(gpus.size() / ranks, 1);
  std::vector<std::string> slots(jobs.value_or(groups));
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const auto own = std::span(gpus).subspan(slot % groups * ranks, std::min(ranks, gpus.size()));
    slots[slot] = join({own.begin(), own.end()}, ",");
  }
  return slots;
}

int run_sweep(const Grid& grid, std::vector<std::string> command,
              const std::vector<std::string>& slots) {
  if (exists(grid.root / "state.safetensors"))
    refuse(grid.root.string(),
           " holds a single run; give the sweep another with --set output=FOLDER");
  const io::FolderLock lock(grid.root);
  dist::catch_stop_signals();
  drop_exit_file(command);
  // The same however many runs are left, since it decides the rounding.
  const auto threads = std::to_string(std::max<size_t>(1, at::get_num_threads() / slots.size()));
  for (const char* variable : {"OMP_NUM_THREADS", "MKL_NUM_THREADS"})
    c10::utils::set_env(variable, threads.c_str());
  return SweepProcesses(grid, std::move(command), slots).run();
}

}  // namespace temper::apps
