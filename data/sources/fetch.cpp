#include <temper/data/sources/download.h>

#include <c10/util/env.h>
#include <curl/curl.h>
#include <unistd.h>

#include <cstring>

namespace temper::data {

bool can_download() { return true; }

FetchFault fetch(const std::string& url, const io::Path& file, const DownloadProgress& progress) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output(std::fopen(file.c_str(), "abe"),
                                                               std::fclose);
  if (!output)
    throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
  const auto present = static_cast<curl_off_t>(file_size(file));
  const std::unique_ptr<CURL, void (*)(CURL*)> transfer(curl_easy_init(), curl_easy_cleanup);
  std::function<bool(int64_t, int64_t)> report = [&](int64_t done, int64_t total) {
    return progress(file.filename(), present + done, total > 0 ? present + total : 0);
  };
  const curl_xferinfo_callback call = [](void* target, curl_off_t total, curl_off_t done,
                                         curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return (*static_cast<decltype(report)*>(target))(done, total) ? 0 : 1;
  };
  std::string cause(CURL_ERROR_SIZE, '\0');
  CURL* handle = transfer.get();
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, output.get());
  curl_easy_setopt(handle, CURLOPT_RESUME_FROM_LARGE, present);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, cause.data());
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, 60L);
  curl_easy_setopt(handle, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{1} << 32);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, progress ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, call);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &report);
  // A wheel's or a package's libcurl was built for another machine's folders.
  for (const char* bundle : {"/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/certs/ca-certificates.crt"}) {
    if (access(bundle, R_OK) == 0) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle);
  }
  // libcurl leaves these variables to the program.
  for (const auto& [option, name] : {std::pair{CURLOPT_CAINFO, "SSL_CERT_FILE"},
                                     {CURLOPT_CAINFO, "CURL_CA_BUNDLE"},
                                     {CURLOPT_CAPATH, "SSL_CERT_DIR"}}) {
    if (const auto place = c10::utils::get_env(name); place && !place->empty())
      curl_easy_setopt(handle, option, place->c_str());
  }
  const CURLcode status = curl_easy_perform(handle);
  if (status == CURLE_ABORTED_BY_CALLBACK) throw std::runtime_error("the download was interrupted");
  if (status == CURLE_WRITE_ERROR || std::fflush(output.get()) != 0 ||
      fsync(fileno(output.get())) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
  if (status == CURLE_OK) return {};
  if (status == CURLE_RANGE_ERROR && present > 0) {
    resize_file(file, 0);
    return fetch(url, file, progress);
  }
  cause.resize(std::strlen(cause.c_str()));
  long code = 0;  // NOLINT(google-runtime-int): libcurl's type
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
  const bool may_pass =
      code == 429 || (code >= 502 && code <= 504) || status == CURLE_OPERATION_TIMEDOUT;
  return {cause.empty() ? curl_easy_strerror(status) : cause,
          may_pass ? std::optional(std::chrono::seconds(retry_after)) : std::nullopt};
}

}  // namespace temper::data
