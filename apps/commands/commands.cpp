#include <temper/apps/commands/commands.h>
#include <temper/apps/process/terminal.h>

#include <c10/core/DeviceGuard.h>

namespace temper::apps {

int run_program(int count, char** words, int (*body)(Program&, const Words&)) noexcept {
  const Words given(words, words + count);
  auto restart = given;
  std::error_code unknown;
  restart.front() = std::filesystem::read_symlink("/proc/self/exe", unknown);
  Program program(restart);
  return program.run([&] { return body(program, given); });
}

void with_run_folder(Program& program, const engine::Recipe& recipe, const io::Path& file,
                     engine::Context context, bool may_create,
                     const std::function<void(const engine::Context&)>& work) {
  const c10::DeviceGuard current(context.device.value());
  context.group = program.join(*context.device, recipe.distributed);
  Terminal terminal(context.group->leads());
  context.monitor = &terminal;
  std::optional<store::NumberedFolder> numbered;
  if (recipe.output.empty() && context.group->leads())
    context.folder = numbered.emplace("runs", file, context.existing, may_create).path();
  work(context);
}

}  // namespace temper::apps
