#pragma once

#include <temper/io/file.h>

#include <cstdint>

namespace temper::store {

/// What to do about results that are there already.
enum class Existing : uint8_t { refuse, resume, overwrite };

/// The folder for the results of a recipe or model, where the user has named none: `parent`/NAME,
/// NAME-2 and so on. A new one is created at once, so that programs which start together get one
/// each.
class NumberedFolder {
 public:
  /// To resume or overwrite, it is the last one that came from this `source`, if there is one.
  /// Unless it `may_create`, it only says which one that would be.
  NumberedFolder(const io::Path& parent, const io::Path& source, Existing existing,
                 bool may_create = true);
  /// Removes a new one that has stayed empty.
  ~NumberedFolder();
  NumberedFolder(const NumberedFolder&) = delete;
  NumberedFolder& operator=(const NumberedFolder&) = delete;

  const io::Path& path() const { return path_; }

 private:
  io::Path path_;
  bool is_new_ = false;
};

}  // namespace temper::store
