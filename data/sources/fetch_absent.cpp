// Linked in place of fetch.cpp when libcurl is missing.
#include <temper/data/sources/download.h>

namespace temper::data {

bool can_download() { return false; }

FetchFault fetch(const std::string& /*url*/, const io::Path& /*file*/,
                 const DownloadProgress& /*progress*/) {
  return {"this build of Temper has no libcurl"};
}

}  // namespace temper::data
