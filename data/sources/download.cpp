#include <temper/data/sources/download.h>
#include <temper/io/digest.h>
#include <temper/io/folder_lock.h>

#include <c10/util/env.h>

#include <thread>

namespace temper::data {
namespace {

void wait(std::chrono::seconds time, const io::Path& file, const DownloadProgress& progress) {
  for (const auto end = std::chrono::steady_clock::now() + time;
       std::chrono::steady_clock::now() < end;) {
    if (progress && !progress(file.filename(), 0, 0))
      throw std::runtime_error("the download was interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void fetch_checked(const Download& wanted, const io::Path& file, const io::Path& place,
                   const DownloadProgress& progress) {
  const auto is_right = [&] { return io::md5(io::read_file(file)) == wanted.md5; };
  if (exists(file) && is_right()) return;  // from an attempt that failed later
  const auto mirror = c10::utils::get_env("TEMPER_MIRROR");
  const auto urls =
      mirror ? std::vector{*mirror + (mirror->ends_with('/') ? "" : "/") + file.filename().string()}
             : wanted.urls;
  std::string faults;
  for (const auto& url : urls) {
    std::string fault;
    // An attempt that gets further than any before it is not counted.
    uintmax_t furthest = 0;
    constexpr int kMostWaits = 6;
    int waits = 0;
    for (int attempts = 0; attempts < 3;) {
      const bool resumes = exists(file) && file_size(file) > 0;
      const auto [text, patience] = fetch(url, file, progress);
      fault = text;
      if (patience && waits < kMostWaits) {
        wait(std::clamp<std::chrono::seconds>(*patience, std::chrono::seconds(1 << waits++),
                                              std::chrono::minutes(5)),
             file, progress);
        continue;
      }
      if (fault.empty() && is_right()) return;
      if (fault.empty()) {
        fault = "its checksum is not the MD5 " + wanted.md5;
        remove(file);
        attempts += resumes ? 1 : 3;  // what was there before may have been the fault
      } else if (file_size(file) <= furthest) {
        ++attempts;
      } else {
        furthest = file_size(file);
      }
    }
    faults += c10::str("\n  ", url, ": ", fault);
  }
  throw std::runtime_error(c10::str("cannot download ", file.filename().string(), ":", faults,
                                    "\nFetch it on another machine and put it at ", place.string(),
                                    ", or set TEMPER_MIRROR"));
}

/// Whether `path` itself holds a dataset. The user then meant that data, and has only left a
/// recipe's data.name standing.
bool is_another_dataset(const io::Path& path) {
  std::error_code absent;
  if (equivalent(path, usual_folder(), absent)) return false;
  return std::ranges::any_of(sources().names(), [&](const std::string& name) {
    const auto source = sources().find(name).build();
    // Arrays without splits are extra data.
    return source->locate(path) == path && (name != "numpy" || source->has_splits(path));
  });
}

}  // namespace

io::Path usual_folder() { return io::expand_home("~/datasets"); }

bool would_download(const Source& source, const io::Path& path) {
  return can_download() && !source.downloads().empty() && !is_regular_file(path) &&
         !source.locate(path) && !is_another_dataset(path);
}

Located obtain(const std::string& name, const io::Path& path, const Options& options,
               const DownloadProgress& progress) {
  const auto source = name.empty() ? nullptr : sources().find(name, options).build();
  if (!source || !would_download(*source, path)) return locate(name, path, options);
  const auto files = source->downloads();

  const io::FolderLock lock(path, io::FolderLock::Busy::wait);
  if (source->locate(path)) return locate(name, path, options);
  const auto staging = path / (".partial-" + plain_name(name));
  create_directories(staging);
  for (const auto& file : files)
    fetch_checked(file, staging / file.place.filename(), path / file.place, progress);

  // A new folder appears whole. Into one that has other things, the files come one by one.
  const auto folder = (path / files.front().place).parent_path();
  create_directories(folder);
  if (is_empty(folder)) {
    std::filesystem::rename(staging, folder);
  } else {
    for (const auto& file : files)
      std::filesystem::rename(staging / file.place.filename(), path / file.place);
    remove_all(staging);
  }
  return locate(name, path, options);
}

}  // namespace temper::data
