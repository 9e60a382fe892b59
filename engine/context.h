#pragma once

#include <temper/core/monitor.h>
#include <temper/data/sources/download.h>
#include <temper/dist/group.h>
#include <temper/store/numbered_folder.h>

namespace temper::engine {

using store::Existing;

/// Where and how a call runs. None of it changes a figure by more than rounding.
struct Context {
  /// For `evaluate` it is by default where the model's weights are, and for `train` the recipe's.
  std::optional<at::Device> device = {};
  /// All of its ranks make the same call, and each gets the result.
  std::shared_ptr<dist::Group> group = dist::solo();
  /// Is told of progress and warnings, and may stop the call, which then throws `Stopped`.
  Monitor* monitor = nullptr;
  /// Without a folder nothing is written, and nothing can be resumed.
  std::optional<io::Path> folder = {};
  Existing existing = Existing::refuse;
};

/// The context's own, or else one that shows nothing.
Monitor& monitor_of(const Context& context);
data::DownloadProgress download_progress(Monitor& monitor);

/// The release, libtorch's version and the optional parts of this build.
std::string version();

}  // namespace temper::engine
