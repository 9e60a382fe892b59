#pragma once

#include <temper/apps/commands/commands.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>

#include <CLI/CLI.hpp>

#include <iostream>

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

inline void add_format(CLI::App& app, report::Format& format) {
  static const Words names{"text", "markdown", "csv", "latex"};
  app.add_option_function<std::string>(
         "--format",
         [&](const std::string& name) {
           format = static_cast<report::Format>(std::ranges::find(names, name) - names.begin());
         },
         "The format of a table that compares models")
      ->transform(CLI::IsMember(names, CLI::ignore_case));
}

/// CSV has no place for the warnings, so they become notices.
inline void print(const report::Table& table, report::Format format) {
  if (format == report::Format::csv) std::ranges::for_each(table.warnings, notice);
  std::cout << table.as(format) << std::flush;
}

/// Parses the words, and runs `body`. `Arguments` lists its flags in
/// `declare(CLI::App&)`.
template <class Arguments>
int run_with_flags(Program& program, const Words& words, const char* purpose,
                   int (*body)(Program&, const Arguments&)) {
  CLI::App app(purpose, io::Path(words.front()).filename());
  app.set_version_flag("--version", engine::version);
  Arguments arguments;
  arguments.declare(app);
  std::string exit_file;
  app.add_option("--exit-file", exit_file, "Write the exit code there too, since torchrun hides it")
      ->type_name("FILE");
  bool verbose = false;
  app.add_flag("--verbose", verbose, "Say how the model runs, and which operations are not fused");
  try {
    app.parse(Words(words.rbegin(), words.rend() - 1));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    refuse(error.what(), "; --help lists the arguments");
  }
  set_verbose(verbose);
  if (!exit_file.empty()) program.keep_exit_code_in(exit_file);
  return body(program, arguments);
}

}  // namespace temper::apps
