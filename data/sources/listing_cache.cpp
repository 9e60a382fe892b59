#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/data/sources/listing_cache.h>
#include <temper/data/sources/name_list.h>
#include <temper/io/digest.h>
#include <temper/io/folder_lock.h>

#include <c10/util/env.h>
#include <sys/stat.h>

#include <chrono>

namespace temper::data {
namespace {

io::Path cache_folder(const std::string& key) {
  const auto given = c10::utils::get_env("XDG_CACHE_HOME").value_or("");
  return (given.empty() ? io::expand_home("~/.cache") : io::Path(given)) / "temper/listings-1" /
         io::sha256({key});
}

/// Each one's time in nanoseconds and its size, or zeros if it is gone.
at::Tensor stamps_of(const NameList& paths) {
  auto stamps = at::zeros({paths.size(), 2}, at::kLong);
  auto each = stamps.accessor<int64_t, 2>();
  for (int64_t i = 0; i < paths.size(); ++i) {
    struct stat status{};
    if (stat(std::string(paths[i]).c_str(), &status) != 0) continue;
    each[i][0] = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
    each[i][1] = status.st_size;
  }
  return stamps;
}

std::string checksum_of(const io::Tensors& tensors) {
  return io::sha256_of([&](const io::PartTaker& take) {
    for (const auto& [name, tensor] : tensors)
      take({static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
  });
}

std::optional<io::Tensors> read_if_fresh(const io::Path& file) try {
  if (std::error_code unreadable; !exists(file, unreadable)) return std::nullopt;
  auto [tensors, metadata] = io::read_safetensors(file);
  if (metadata["sha256"] != checksum_of(tensors) ||
      !stamps_of(NameList(tensors.at("watched"))).equal(tensors.at("stamps")))
    return std::nullopt;
  return tensors;
} catch (const InputError&) {
  return std::nullopt;  // it is listed again, and replaced
}

}  // namespace

io::Tensors cached_listing(const std::string& key, const std::function<Listing()>& list) {
  using namespace std::chrono_literals;
  const auto file = cache_folder(key) / "listing.safetensors";
  if (const auto stored = read_if_fresh(file)) return *stored;
  // Times are coarse, so a change just after the listing might not show in a recent one.
  const std::chrono::nanoseconds settled =
      (std::chrono::system_clock::now() - 2s).time_since_epoch();
  auto [tensors, images, watched] = list();
  constexpr int64_t kFewestWorthStoring = 5000;
  if (images < kFewestWorthStoring) return tensors;
  NameList paths;
  for (const auto& path : watched) paths.add(absolute(path).native());
  tensors["watched"] = paths.tensor();
  tensors["stamps"] = stamps_of(paths);
  if (tensors["stamps"].select(1, 0).max().item<int64_t>() > settled.count()) return tensors;
  try {
    const io::FolderLock lock(file.parent_path(), io::FolderLock::Busy::wait);
    io::write_safetensors(file, {tensors, {{"sha256", checksum_of(tensors)}}});
  } catch (const std::runtime_error& error) {
    notice(c10::str("the listing is not cached: ", error.what(),
                    "; XDG_CACHE_HOME names another place"));
  }
  return tensors;
}

}  // namespace temper::data
