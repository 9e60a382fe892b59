#pragma once

#include <temper/io/file.h>

namespace temper::io {

/// Creates a folder if need be, and keeps other processes from writing their results to it. The
/// lock ends with this process, however that ends.
class FolderLock {
 public:
  /// What to do about a folder that is in use.
  enum class Busy : uint8_t { refuse, wait };

  /// Refuses a folder that cannot be written to.
  explicit FolderLock(const Path& folder, Busy busy = Busy::refuse);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace temper::io
