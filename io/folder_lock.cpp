#include <temper/core/error.h>
#include <temper/io/folder_lock.h>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>

namespace temper::io {

FolderLock::FolderLock(const Path& folder, Busy busy) {
  std::error_code error;
  create_directories(folder, error);
  if (error) refuse("cannot create ", folder.string(), ": ", error.message());
  if (faccessat(AT_FDCWD, folder.c_str(), W_OK, AT_EACCESS) != 0)
    refuse("cannot write to ", folder.string(), ": ", std::strerror(errno));
  descriptor_ = open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse("cannot write to ", folder.string(), ": ", std::strerror(errno));
  // Some cluster file systems have no locks, and work goes on without one there.
  if (flock(descriptor_, LOCK_EX | (busy == Busy::wait ? 0 : LOCK_NB)) == 0 || errno != EWOULDBLOCK)
    return;
  close(descriptor_);
  refuse(folder.string(), " is in use by another process; wait for it, or choose another output");
}

FolderLock::~FolderLock() { close(descriptor_); }

}  // namespace temper::io
