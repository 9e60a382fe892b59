#pragma once

#include <temper/apps/commands/commands.h>
#include <temper/apps/runs/outputs.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>

#include <CLI/CLI.hpp>

namespace temper::apps {

inline void add_nproc(CLI::App& app, int& ranks) {
  constexpr int kMostLocalRanks = 1024;
  app.add_option("--nproc", ranks, "Share the work among this many processes")
      ->check(CLI::Range(1, kMostLocalRanks));
}

inline void add_plugin_and_list(CLI::App& app, std::vector<std::string>& plugins, bool& list) {
  app.add_option("--plugin", plugins, "Load a shared library that adds components")
      ->allow_extra_args(false);
  app.add_flag("--list", list, "Show every component with its options and defaults");
}

inline CLI::Option* add_format(CLI::App& app, std::string& format) {
  return app.add_option("--format", format, "The format of a table that compares models")
      ->transform(CLI::IsMember({"text", "markdown", "csv", "latex"}, CLI::ignore_case));
}

inline void add_resume_and_overwrite(CLI::App& app, Existing& existing) {
  auto* resume = app.add_flag_callback(
      "--resume", [&] { existing = Existing::resume; },
      "Resume from the output folder, or start if it is empty");
  app.add_flag_callback(
         "--overwrite", [&] { existing = Existing::overwrite; },
         "Replace the results in the output folder")
      ->excludes(resume);
}

/// Parses the command's words, and runs `body`. `Arguments` lists its flags in
/// `declare(CLI::App&)`.
template <class Arguments>
int run_with_flags(Program& program, Command& command, const char* purpose,
                   int (*body)(Program&, Command&, const Arguments&)) {
  CLI::App app(purpose, io::Path(command.words.front()).filename());
  app.set_version_flag("--version", version);
  Arguments arguments;
  arguments.declare(app);
  std::string exit_file;
  app.add_option("--exit-file", exit_file, "Write the exit code there too, since torchrun hides it")
      ->type_name("FILE");
  bool verbose = false;
  app.add_flag("--verbose", verbose, "Say how the model runs, and which operations are not fused");
  try {
    std::vector given(command.words.begin() + 1, command.words.end());
    if constexpr (requires { Arguments::keys_to_flags(given); })
      given = Arguments::keys_to_flags(given);
    app.parse(std::vector(given.rbegin(), given.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request, command.out);
  } catch (const CLI::ParseError& error) {
    refuse(error.what(), "; --help lists the arguments");
  }
  set_verbose(verbose);
  if (!exit_file.empty()) program.keep_exit_code_in(exit_file);
  return body(program, command, arguments);
}

}  // namespace temper::apps
