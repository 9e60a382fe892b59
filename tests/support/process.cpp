#include <temper/tests/support/process.h>

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <regex>
#include <thread>

namespace temper::test {

Words operator+(Words first, const Words& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

std::string program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

Process::Process(const Words& command, const io::Path& folder, const Environment& environment) {
  Words words{"env", "--default-signal", "--unset=RANK", "--unset=SLURM_STEP_NUM_TASKS",
              // No test may reach a dataset's real host.
              "TEMPER_MIRROR=file:///dev/null", "no_proxy=127.0.0.1"};
  for (const auto& [name, value] : environment) words.push_back(c10::str(name, "=", value));
  words = words + command;
  std::vector<char*> arguments;
  for (auto& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const auto out = output_.write("out", "");
  const auto err = output_.write("err", "");
  id_ = fork();
  if (id_ != 0) return;
  setsid();
  prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);  // so that a read-only folder is one to root too
  dup2(open(out.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO);
  dup2(open(err.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
  if (chdir(folder.c_str()) == 0) execvp("env", arguments.data());
  _exit(127);
}

Process::~Process() {
  kill(-id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::vector<pid_t> Process::family() const {
  std::vector<std::pair<uint32_t, pid_t>> members;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t member = 0;
    std::string name;
    char state = 0;
    if (!(std::ifstream(entry.path() / "stat") >> member >> name >> state) || entry.is_symlink())
      continue;
    if (state != 'Z' && getsid(member) == id_)
      members.emplace_back(member - id_, member);  // ids wrap around
  }
  std::ranges::sort(members);
  std::vector<pid_t> ids;
  std::ranges::transform(members, std::back_inserter(ids),
                         [](const auto& member) { return member.second; });
  return ids;
}

Outcome Process::finish(double seconds) {
  int status = 0;
  try {
    wait_until([&] { return waitpid(id_, &status, WNOHANG) == id_; }, seconds);
  } catch (const std::runtime_error&) {
    throw std::runtime_error("a process did not end; it wrote:\n" + io::read_file(output_ / "out") +
                             io::read_file(output_ / "err"));
  }
  // libtorch prints this on a machine without DNS.
  static const std::regex unnamed(".*The hostname of the client socket cannot be retrieved.*\n");
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          io::read_file(output_ / "out"),
          std::regex_replace(io::read_file(output_ / "err"), unnamed, "")};
}

Outcome run(const Words& command, const io::Path& folder, const Environment& environment) {
  return Process(command, folder, environment).finish();
}

void wait_until(const std::function<bool()>& condition, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace temper::test
