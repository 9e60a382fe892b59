#include <temper/core/error.h>
#include <temper/io/pytorch/archive.h>

#include <ATen/ATen.h>
#include <caffe2/serialize/in_memory_adapter.h>
#include <caffe2/serialize/inline_container.h>

namespace temper::io {

Archive::Archive(std::string_view bytes, const Path& path) {
  using caffe2::serialize::MemoryReadAdapter;
  try {
    reader_ = std::make_shared<caffe2::serialize::PyTorchStreamReader>(
        std::make_shared<MemoryReadAdapter>(bytes.data(), bytes.size()));
  } catch (const c10::Error&) {
    refuse(path.string(),
           " is a zip file that is cut short, or that PyTorch did not write; download "
           "it again, or unpack it and name the model's file");
  }
}

bool Archive::has(const std::string& name) const { return reader_->hasRecord(name); }

at::Tensor Archive::bytes(const std::string& name) const {
  const size_t size = reader_->getRecordSize(name);
  check_fits_in_memory(name, static_cast<double>(size));
  auto record = at::empty({static_cast<int64_t>(size)}, at::kByte);
  if (size > 0) reader_->getRecord(name, record.data_ptr(), size);
  return record;
}

std::string Archive::text(const std::string& name) const {
  const auto record = bytes(name);
  return {static_cast<const char*>(record.const_data_ptr()), record.nbytes()};
}

at::Tensor tensor_in(const at::Tensor& storage, at::ScalarType type, at::IntArrayRef sizes,
                     at::IntArrayRef strides, int64_t offset) {
  auto tensor = storage.view(type).as_strided(sizes, strides, offset);
  // A stride of zero lets a few bytes stand for any amount.
  check_fits_in_memory("a tensor", static_cast<double>(tensor.numel()) * sizeof(double));
  return tensor;
}

}  // namespace temper::io
