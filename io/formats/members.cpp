#include <temper/core/error.h>
#include <temper/io/formats/members.h>

#include <ATen/ATen.h>
#include <archive.h>
#include <archive_entry.h>

namespace temper::io {
namespace {

class MemberReader {
 public:
  explicit MemberReader(Path path, size_t block = size_t{1} << 16)
      : path_(std::move(path)), reader_(archive_read_new(), archive_read_free) {
    archive_read_support_filter_gzip(reader_.get());
    archive_read_support_format_tar(reader_.get());
    archive_read_support_format_zip(reader_.get());
    check(archive_read_open_filename(reader_.get(), path_.c_str(), block));
  }

  /// Goes to the next wanted file, and returns its name; nothing at the end.
  std::optional<std::string> next(const Wanted& wanted) {
    constexpr int kMostMembers = 10'000;
    for (int status = 0;
         (status = archive_read_next_header(reader_.get(), &entry_)) != ARCHIVE_EOF;) {
      check(status);
      if (++members_ > kMostMembers)
        refuse(path_.string(), " is beyond the limit of 10,000 members");
      check_size();
      const char* whole = archive_entry_pathname(entry_);
      auto name = Path(whole ? whole : "").filename().string();
      if (archive_entry_filetype(entry_) == AE_IFREG && wanted(name)) return name;
    }
    return std::nullopt;
  }

  void list_tar(const std::function<void(const TarMember&)>& take) {
    for (int status = 0;
         (status = archive_read_next_header(reader_.get(), &entry_)) != ARCHIVE_EOF;) {
      check(status);
      if (archive_filter_count(reader_.get()) > 1 ||
          (archive_format(reader_.get()) & ARCHIVE_FORMAT_BASE_MASK) != ARCHIVE_FORMAT_TAR)
        refuse(path_.string(),
               " is compressed, so its images cannot be read in any order; unpack it to a .tar");
      const char* name = archive_entry_pathname(entry_);
      const bool is_link = archive_entry_symlink(entry_) || archive_entry_hardlink(entry_);
      if (archive_entry_filetype(entry_) == AE_IFREG || is_link)
        take({name ? name : "", archive_filter_bytes(reader_.get(), -1), archive_entry_size(entry_),
              is_link});
    }
  }

  at::Tensor read(const std::string& name, bool mapped) {
    const int64_t size = archive_entry_size(entry_);
    if (mapped && is_stored_in_zip()) {
      auto bytes =
          map_file(path_).slice(0, archive_filter_bytes(reader_.get(), -1)).slice(0, 0, size);
      if (bytes.numel() != size) refuse(path_.string(), " is cut short");
      return bytes;
    }
    check_fits_in_memory(
        c10::str(path_.string(), ": ", name,
                 mapped ? ", which is compressed (numpy.savez would leave it on disk)," : ""),
        unpacked_ += static_cast<double>(size));
    auto bytes = at::empty({size + 1}, at::kByte);
    int64_t done = 0;
    // Reading past the end makes the library compare its checksum.
    for (la_ssize_t count = 1; count > 0 && done <= size; done += count) {
      count = archive_read_data(reader_.get(), bytes.mutable_data_ptr<uint8_t>() + done,
                                size + 1 - done);
      if (count < 0) check(ARCHIVE_FATAL);
    }
    if (done != size)
      refuse(path_.string(), ": ", name,
             " has another size than the archive says; it is cut short or damaged");
    return bytes.slice(0, 0, size);
  }

 private:
  bool is_stored_in_zip() const {
    const std::string_view format = archive_format_name(reader_.get());
    return format.starts_with("ZIP") && format.ends_with("(uncompressed)") &&
           archive_filter_count(reader_.get()) == 1;
  }

  /// A member of a gzipped tar is unpacked even to pass it.
  void check_size() const {
    if (archive_entry_size(entry_) < 0) check(ARCHIVE_FATAL);
    if (archive_filter_count(reader_.get()) > 1)
      check_fits_in_memory(path_.string(),
                           static_cast<double>(archive_filter_bytes(reader_.get(), 0)) +
                               static_cast<double>(archive_entry_size(entry_)));
  }

  void check(int status) const {
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN) return;
    const char* cause = archive_error_string(reader_.get());
    refuse(path_.string(), " is cut short or damaged: ", cause ? cause : "it cannot be read");
  }

  Path path_;
  std::unique_ptr<archive, int (*)(archive*)> reader_;
  archive_entry* entry_ = nullptr;
  int members_ = 0;
  double unpacked_ = 0;
};

}  // namespace

bool reads_archives() { return true; }

bool has_member(const Path& archive, const Wanted& wanted) {
  try {
    return is_regular_file(archive) && MemberReader(archive).next(wanted);
  } catch (const InputError&) {
    return false;
  }
}

void list_tar(const Path& archive, const std::function<void(const TarMember&)>& take) {
  constexpr size_t kFewHeaders = 4096;
  MemberReader(archive, kFewHeaders).list_tar(take);
}

Tensors read_members(const Path& archive, const Wanted& wanted, bool mapped) {
  MemberReader reader(archive);
  Tensors members;
  while (const auto name = reader.next(wanted)) {
    if (!members.emplace(*name, reader.read(*name, mapped)).second)
      refuse(archive.string(), " holds two files named ", *name);
  }
  return members;
}

}  // namespace temper::io
