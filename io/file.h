#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace temper::io {

using Path = std::filesystem::path;

/// The whole file. Refuses one that cannot be read or is larger than memory.
std::string read_file(const Path& path);

/// Reads `size` bytes of a file from `start`. Refuses a file that ends before them.
std::string read_part(const Path& path, int64_t start, int64_t size);

/// The whole file, unpacked if it is gzipped, but no more than the first `most` bytes.
std::string read_maybe_gzipped(const Path& path, size_t most = SIZE_MAX);

/// Replaces the file in one step, so that a crash or a full disk leaves the old one whole.
/// With `old_to`, the old one is moved there first, and for a moment there is none at `path`.
void write_atomically(const Path& path, std::string_view bytes, const Path& old_to = {});

/// Expands a leading "~".
Path expand_home(const std::string& path);

/// Refuses to hold `bytes` of `what` where the machine, the job or the process may have less
/// memory.
void check_fits_in_memory(const std::string& what, double bytes);

}  // namespace temper::io
