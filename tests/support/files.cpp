#include <temper/kernels/noise.h>
#include <temper/tests/support/files.h>

#include <ATen/ATen.h>
#include <c10/util/env.h>

#include <fstream>

namespace temper::test {

io::Path source(const io::Path& relative) {
  return (c10::utils::get_env("TEMPER_SOURCE_DIR").value_or(TEMPER_SOURCE_DIR) / relative)
      .lexically_normal();
}

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "temper-XXXXXX";
  TORCH_CHECK(mkdtemp(name.data()), "cannot create ", name);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

io::Path TempFolder::write(const io::Path& relative, std::string_view bytes) const {
  auto file = path_ / relative;
  create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string bytes_of(const at::Tensor& tensor) {
  const auto dense = tensor.to(at::kByte).contiguous();
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

std::string idx_file(const at::Tensor& tensor) {
  std::string bytes{0, 0, 8, static_cast<char>(tensor.dim())};
  for (const int64_t size : tensor.sizes()) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + bytes_of(tensor);
}

void write_stripes(const TempFolder& root, const io::Path& folder, int64_t train, uint64_t seed) {
  for (const auto& [name, count] :
       {std::pair<std::string, int64_t>{"train", train}, {"t10k", 30}}) {
    const auto labels = at::arange(count) % 3;
    const auto noise = keyed_noise(kernels::Distribution::uniform, kernels::Stream(seed) / count,
                                   at::arange(count), {count, 8, 8}, at::kFloat);
    const auto stripe = at::arange(8).view({1, 8, 1}).floor_divide(3) == labels.view({-1, 1, 1});
    root.write(folder / (name + "-images-idx3-ubyte"), idx_file(noise * 180 + stripe * 75));
    root.write(folder / (name + "-labels-idx1-ubyte"), idx_file(labels));
  }
}

}  // namespace temper::test
