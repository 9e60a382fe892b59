#pragma once

#include <temper/io/file.h>

namespace temper::io {

/// Creates a folder if need be, and keeps other processes from writing their results to it. The
/// lock ends with this process, however that ends.
class FolderLock {
 public:
  /// Refuses a folder that is in use or cannot be written to.
  explicit FolderLock(const Path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace temper::io
