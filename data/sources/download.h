#pragma once

#include <temper/data/source.h>

#include <chrono>

namespace temper::data {

/// Is told a file's name, the bytes that have come, and their total or 0. It returns whether to go
/// on.
using DownloadProgress = std::function<bool(const std::string& file, int64_t done, int64_t total)>;

/// Finds a dataset as `locate` does, but first downloads a named dataset that is missing. Of
/// several processes, one downloads and the others wait. TEMPER_MIRROR names a site to take the
/// files from instead.
Located obtain(const std::string& name, const io::Path& path, const Options& options,
               const DownloadProgress& progress);

/// Where a dataset lies that has only been named.
io::Path usual_folder();
/// Whether `obtain` would, for a dataset of this kind.
bool would_download(const Source& source, const io::Path& path);
bool can_download();

/// Why a transfer has failed; the text is empty if it has not.
struct FetchFault {
  std::string text = {};
  /// How long to wait before asking again, if the server is only busy or out of reach.
  std::optional<std::chrono::seconds> patience = {};
};

/// Adds the rest of what is at `url` to `file`, or writes all of it if the server cannot resume.
FetchFault fetch(const std::string& url, const io::Path& file, const DownloadProgress& progress);

}  // namespace temper::data
