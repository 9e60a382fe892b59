#pragma once

#include <temper/data/sources/arrays.h>

namespace temper::data {

/// "train", "test", "val", or nothing, as in "x_train", "Xtest" and "val_labels.npy".
std::string part_named_in(const std::string& name);
/// Whether a name says that it holds images or labels.
bool names_images_or_labels(const std::string& name);

/// An .npy, .npz, .pt, .pth or .safetensors file.
bool is_array_file(const io::Path& file);
/// A folder's NumPy files, or if it has none, its files of tensors that are named like data.
std::vector<io::Path> array_files(const io::Path& folder);

/// The arrays at one place, told apart by their names. NumPy's are read only when asked for.
class ArrayIndex {
 public:
  /// A folder, or a file. A file of one array takes the place of its like among those beside it.
  explicit ArrayIndex(io::Path place);

  bool has(const std::string& part) const;
  /// The part that a named file of one array belongs to.
  const std::optional<std::string>& named_part() const { return named_part_; }
  /// The arrays whose names mark them as neither images nor labels.
  const std::vector<std::string>& skipped() const { return skipped_; }

  /// Any part will do if it is null.
  at::Tensor labels(const char* part) const;
  Dataset dataset(const char* part, ChannelOrder order, bool mapped) const;

 private:
  struct Array {
    io::Path file;
    std::string member;
    /// The array's values, if it comes from a file of tensors.
    at::Tensor values = {};
    std::string part = {};
    bool is_labels = false;

    std::string where() const {
      return member.empty() ? file.string() : file.string() + ": " + member;
    }
    at::Tensor read(bool mapped) const;
  };

  static std::vector<Array> arrays_in(const io::Path& file);
  void add(Array array, bool is_named);
  const Array& only(const char* part, bool is_labels) const;

  io::Path place_;
  std::vector<Array> arrays_;
  std::vector<std::string> skipped_;
  std::optional<std::string> named_part_;
};

}  // namespace temper::data
