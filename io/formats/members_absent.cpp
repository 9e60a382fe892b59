// Linked in place of members.cpp when libarchive is missing.
#include <temper/core/error.h>
#include <temper/io/formats/members.h>

namespace temper::io {

bool reads_archives() { return false; }

bool has_member(const Path& /*archive*/, const Wanted& /*wanted*/) { return false; }

Tensors read_members(const Path& archive, const Wanted& /*wanted*/, bool /*mapped*/) {
  refuse(archive.string(), ": this build of Temper has no libarchive, which archives need");
}

void list_tar(const Path& archive, const std::function<void(const TarMember&)>& /*take*/) {
  read_members(archive, {});
}

}  // namespace temper::io
