#pragma once

#include <temper/core/registry.h>
#include <temper/data/dataset.h>
#include <temper/io/file.h>

namespace temper::data {

enum class Split : uint8_t { train, test };

/// A file that a dataset can be fetched as.
struct Download {
  /// Tried in turn.
  std::vector<std::string> urls;
  /// Under the dataset's path. All of a dataset's files share one folder.
  io::Path place;
  std::string md5;
};

/// One kind of dataset, and the way to find and read it.
class Source {
 public:
  virtual ~Source() = default;

  /// The folder, at or under `path`, that holds such a dataset.
  virtual std::optional<io::Path> locate(const io::Path& path) const = 0;
  /// What `locate` looks for, in a few words.
  virtual std::string layout() const = 0;
  /// Nothing if the folder lacks that split.
  virtual std::optional<Dataset> read(const io::Path& folder, Split split) const = 0;
  /// Reads a split of which the user has named one `file`. That file is then what must be read.
  virtual std::optional<Dataset> read_named(const io::Path& folder, Split split,
                                            const io::Path& /*file*/) const {
    return read(folder, split);
  }
  /// Reads a split of which only `limit` images are wanted: the first, or those that `limited`
  /// takes. The result may have more.
  virtual std::optional<Dataset> read_first(const io::Path& folder, Split split,
                                            int64_t /*limit*/) const {
    return read(folder, split);
  }
  /// The split that a file of this name belongs to, if it is one of the dataset's.
  virtual std::optional<Split> split_of(const std::string& /*file*/) const { return std::nullopt; }
  /// Whether the folder has splits. If it has none, all of it reads as the training set.
  virtual bool has_splits(const io::Path& /*folder*/) const { return true; }
  /// Whether a mirrored image keeps its class, so that flipping is the default.
  virtual bool mirrors() const { return true; }
  /// Whether this one file, such as an archive, holds such a dataset. It then stands for the
  /// folder.
  virtual bool is_whole_dataset(const io::Path& /*file*/) const { return false; }
  /// What to fetch if `locate` finds nothing.
  virtual std::vector<Download> downloads() const { return {}; }
};

Registry<Source>& sources();

/// A dataset on disk.
struct Located {
  std::string name;
  std::shared_ptr<Source> source;
  io::Path folder;
  /// All of the source's own.
  Options options = {};
  /// The file in the folder that the path has named, if it named one.
  io::Path file = {};

  /// Refuses an empty split, and a label beyond the class count. It may give more than the `limit`.
  std::optional<Dataset> read(Split split, std::optional<int64_t> limit = {}) const;
};

/// Whether all are whole numbers, and sort otherwise as text, as 1, 2 and 10 do.
bool order_is_ambiguous(std::vector<std::string> class_names);
/// Sorts whole numbers by their values. Returns false if any is something else.
bool sort_as_numbers(std::vector<std::string>& class_names);

/// Finds the named dataset at `path`. Without a name, what is there decides.
Located locate(const std::string& name, const io::Path& path, const Options& options = {});

}  // namespace temper::data
