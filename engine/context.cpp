#include <temper/engine/context.h>
#include <temper/io/formats/image.h>
#include <temper/io/formats/members.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/layers.h>
#include <temper/version.h>

#include <torch/version.h>

namespace temper::engine {

Monitor& monitor_of(const Context& context) {
  static Monitor silent;
  return context.monitor ? *context.monitor : silent;
}

data::DownloadProgress download_progress(Monitor& monitor) {
  return [&monitor](const std::string& file, int64_t done, int64_t total) {
    monitor.download(file, done, total);
    return monitor.proceed();
  };
}

std::string version() {
  const auto part = [](bool present, const char* name) {
    return c10::str(present ? " +" : " -", name);
  };
  return c10::str("Temper " TEMPER_VERSION " (libtorch " TORCH_VERSION ")",
                  part(kernels::tuned_cpu_layers() != nullptr, "oneDNN"),
                  part(io::reads_images(), "codecs"), part(io::reads_archives(), "libarchive"),
                  part(data::can_download(), "libcurl"), part(kernels::built_with_cuda(), "CUDA"));
}

}  // namespace temper::engine
