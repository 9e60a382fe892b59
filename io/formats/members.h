#pragma once

#include <temper/io/formats/safetensors.h>

#include <functional>

/// The files inside a zip or a tar, gzipped or not. Nothing is ever unpacked to disk.
namespace temper::io {

bool reads_archives();

/// Read-only bytes that stay on disk until they are touched, so the file may be larger than memory.
at::Tensor map_file(const Path& path);

/// Is given a member's name without its folders.
using Wanted = std::function<bool(const std::string& name)>;

/// False also for a file that is no archive.
bool has_member(const Path& archive, const Wanted& wanted);

/// The bytes of the wanted members, by name. With `mapped`, those that a zip holds uncompressed are
/// as `map_file` gives them, and their checksums go unread.
Tensors read_members(const Path& archive, const Wanted& wanted, bool mapped = false);

/// Where a file lies in a tar that is not compressed.
struct TarMember {
  /// The file's name, including its folders.
  std::string name;
  int64_t start;
  int64_t size;
  /// A link has no bytes of its own.
  bool is_link = false;
};

/// Calls `take` for each of its files, however many there are, without reading them.
void list_tar(const Path& archive, const std::function<void(const TarMember&)>& take);

}  // namespace temper::io
