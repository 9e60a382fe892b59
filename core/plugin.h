#pragma once

#include <temper/version.h>

#include <torch/version.h>

#include <filesystem>

/// What a plugin and the program that loads it must both have been built with.
#define TEMPER_PLUGIN_MARK_START "A plugin for Temper "
#define TEMPER_PLUGIN_MARK                                            \
  TEMPER_PLUGIN_MARK_START TEMPER_VERSION " (headers " TEMPER_HEADERS \
                                          ") on "                     \
                                          "libtorch " TORCH_VERSION

/// Begins the one function of a plugin that registers its components:
///
///     TEMPER_PLUGIN() { temper::defenses::defenses().add<Mine>("mine", "what it does"); }
#define TEMPER_PLUGIN()                                                        \
  extern "C" [[gnu::visibility("default")]] const char* temper_plugin_mark() { \
    return TEMPER_PLUGIN_MARK;                                                 \
  }                                                                            \
  extern "C" [[gnu::visibility("default")]] void temper_plugin_register()

namespace temper {

/// Runs a plugin's code, unless it was built for another version. A second call does nothing.
void load_plugin(const std::filesystem::path& file);

}  // namespace temper
