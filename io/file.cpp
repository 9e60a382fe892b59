#include <temper/core/error.h>
#include <temper/io/file.h>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <fstream>
#include <memory>

namespace temper::io {
namespace {

double memory_allowed() {
  auto least = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (double of_job = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> of_job)
    least = std::min(least, of_job);
  for (const auto kind : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(kind, &limit) == 0)
      least = std::min(least, static_cast<double>(limit.rlim_cur));
  }
  return least;
}

size_t size_of_readable(const Path& path) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error) refuse(path.string(), ": ", error.message());
  check_fits_in_memory(path.string(), static_cast<double>(size));
  return size;
}

}  // namespace

std::string read_file(const Path& path) {
  std::string bytes(size_of_readable(path), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes)))
    refuse(path.string(), ": ", std::strerror(errno));
  return bytes;
}

std::string read_part(const Path& path, int64_t start, int64_t size) {
  check_fits_in_memory(path.string(), static_cast<double>(size));
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(start).read(bytes.data(), size))
    refuse(path.string(), file.eof() ? " is cut short" : c10::str(": ", std::strerror(errno)));
  return bytes;
}

std::string read_maybe_gzipped(const Path& path, size_t most) {
  std::string bytes;
  bytes.reserve(std::min(most, size_of_readable(path)));
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse(path.string(), ": ", std::strerror(errno));
  std::string piece(size_t{1} << 16, '\0');
  while (gzeof(file.get()) == 0 && bytes.size() < most) {
    const int count = gzread(file.get(), piece.data(), std::min(piece.size(), most - bytes.size()));
    int status = Z_OK;
    const char* cause = gzerror(file.get(), &status);
    if (status != Z_OK) refuse(cause, "; the file is cut short or damaged");
    bytes.append(piece, 0, count);
    check_fits_in_memory(path.string(), 3.0 * static_cast<double>(bytes.size()));
  }
  return bytes;
}

void write_atomically(const Path& path, std::string_view bytes, const Path& old_to) {
  const Path partial = path.string() + ".partial";
  std::FILE* file = std::fopen(partial.c_str(), "wbe");
  bool written = file && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                 std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  written = file && std::fclose(file) == 0 && written;
  if (written && !old_to.empty() && exists(path))
    written = std::rename(path.c_str(), old_to.c_str()) == 0;
  if (written && std::rename(partial.c_str(), path.c_str()) == 0) {
    const int folder = open(absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
    fsync(folder);  // so that the new name outlasts a power cut
    close(folder);
    return;
  }
  const int cause = errno;
  std::remove(partial.c_str());
  throw std::system_error(cause, std::generic_category(), "cannot write " + path.string());
}

Path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

void check_fits_in_memory(const std::string& what, double bytes) {
  static const double memory = memory_allowed();
  if (bytes > memory) {
    refuse(fmt::format("{} needs {:.1f} GB of memory, but there are {:.1f} GB", what, bytes / 1e9,
                       memory / 1e9));
  }
}

}  // namespace temper::io
