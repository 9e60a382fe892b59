#pragma once

#include <temper/io/file.h>

#include <ATen/core/Tensor.h>

namespace temper::test {

/// A path in the repository, which TEMPER_SOURCE_DIR names if it has moved since the build.
io::Path source(const io::Path& relative = {});

/// A new folder that goes when this does.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const io::Path& path() const { return path_; }
  io::Path operator/(const io::Path& relative) const { return path_ / relative; }

  /// Creates the folders on the way.
  io::Path write(const io::Path& relative, std::string_view bytes) const;

 private:
  io::Path path_;
};

std::string bytes_of(const at::Tensor& tensor);
std::string idx_file(const at::Tensor& tensor);
/// The start of a NumPy file of this type, as in "|u1", which its bytes are to follow.
std::string npy_header(const std::string& type, at::IntArrayRef sizes);
/// Patterned images in all ten classes, as the binary CIFAR-10 and CIFAR-100 in `folder`, and as
/// arrays in `folder`/1m.npz/.
void write_small_cifar(const TempFolder& root, const io::Path& folder);

/// Noisy grey 8×8 images in three classes, as IDX files in `folder`. The class is a bright stripe.
void write_stripes(const TempFolder& root, const io::Path& folder, int64_t train = 60,
                   uint64_t seed = 0);

}  // namespace temper::test
