#include <temper/dist/launch.h>
#include <temper/dist/rendezvous.h>
#include <temper/dist/stop.h>

#include <ATen/Parallel.h>
#include <c10/util/env.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <thread>

namespace temper::dist {
namespace {

using namespace std::chrono_literals;

int exit_code_of(int rank, int status, bool asked_to_stop) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  // A rank that is still starting has not caught the signal, and has nothing to save.
  if (asked_to_stop && (WTERMSIG(status) == SIGTERM || WTERMSIG(status) == SIGINT))
    return kStoppedExitCode;
  std::cerr << c10::str("\nerror: rank ", rank,
                        " was ended by a signal: ", strsignal(WTERMSIG(status)), "\n");
  return 1;
}

int supervise(std::map<pid_t, int> running) {
  // Time for the others to show the cause and end by themselves.
  constexpr auto kGrace = 10s;
  auto deadline = std::chrono::steady_clock::time_point::max();
  const auto signal_all = [&](int signal) {
    for (const auto& [process, rank] : running) kill(process, signal);
  };
  int result = 0;
  bool passed_on = false;
  for (; !running.empty(); std::this_thread::sleep_for(20ms)) {
    if (stop_requested() && !std::exchange(passed_on, true)) signal_all(SIGTERM);
    if (std::chrono::steady_clock::now() > deadline) signal_all(SIGKILL);
    std::erase_if(running, [&](const auto& entry) {
      int status = 0;
      if (waitpid(entry.first, &status, WNOHANG) == 0) return false;
      if (result == 0) result = exit_code_of(entry.second, status, stop_requested());
      if (result != 0) deadline = std::min(deadline, std::chrono::steady_clock::now() + kGrace);
      return true;
    });
  }
  return result;
}

}  // namespace

int start_process(const std::vector<std::string>& command, const std::string& log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const auto& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!log.empty()) {
    const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (dup2(file, STDOUT_FILENO) < 0 || dup2(file, STDERR_FILENO) < 0) _exit(127);
  }
  if (getppid() == parent) execv(arguments[0], arguments.data());
  _exit(127);
}

int launch(int ranks, const std::vector<std::string>& command) {
  const auto set = [](const char* name, const auto& value) {
    c10::utils::set_env(name, std::string(c10::str(value)).c_str());
  };
  catch_stop_signals();
  auto listener = Socket::listen_for("127.0.0.1");
  set(kLaunchedVariable, 1);
  set("MASTER_ADDR", listener.local_address());
  set("MASTER_PORT", listener.local_port());
  set("TORCHELASTIC_USE_AGENT_STORE", "True");
  set("WORLD_SIZE", ranks);
  const int threads = std::max(1, at::get_num_threads() / ranks);
  set("OMP_NUM_THREADS", threads);
  set("MKL_NUM_THREADS", threads);

  std::map<pid_t, int> running;
  for (int rank = 0; rank < ranks; ++rank) {
    set("RANK", rank);
    set("LOCAL_RANK", rank);
    running[start_process(command)] = rank;
  }
  const auto store = serve_store(std::move(listener));
  return supervise(std::move(running));
}

}  // namespace temper::dist
