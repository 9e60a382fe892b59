#include <temper/data/sources/arrays.h>
#include <temper/data/sources/cifar_batch.h>
#include <temper/io/formats/mat.h>
#include <temper/io/formats/npy.h>
#include <temper/io/pytorch/archive.h>
#include <temper/io/pytorch/checkpoint.h>
#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/state_dict.h>
#include <temper/io/weights.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/parsers.h>

#include <ATen/ATen.h>
#include <caffe2/serialize/inline_container.h>

namespace temper::test {
namespace {

at::Tensor as_tensor(std::string_view bytes) {
  auto tensor = at::empty({std::ssize(bytes)}, at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

void make_sense_of(const io::Tensors& tensors) {
  const auto state = io::StateDict::tidy(tensors);
  nn::ModelSpec spec;
  state.read_sizes(spec);
  state.architectures();
}

void parse_pickle(std::string_view bytes) {
  for (const auto& [name, tensors] : io::parse_checkpoint(bytes, "input")) make_sense_of(tensors);
}

void parse_weights(std::string_view bytes) {
  const auto content = io::parse_safetensors(bytes, "input");
  make_sense_of(content.tensors);
  io::load_model(content, "input");
}

/// The bytes are the graph's JSON, and take its place in a sound archive.
void parse_graph(std::string_view bytes) {
  static const auto sound = source("tests/fixtures/checkpoints/exported.pt2");
  static const auto sound_bytes = io::read_file(sound);
  static const io::Archive original(sound_bytes, sound);
  static const auto names = caffe2::serialize::PyTorchStreamReader(sound.string()).getAllRecords();
  std::string archive;
  caffe2::serialize::PyTorchStreamWriter writer([&](const void* data, size_t count) {
    archive.append(static_cast<const char*>(data), count);
    return count;
  });
  writer.writeRecord("models/model.json", bytes.data(), bytes.size());
  for (const auto& name : names) {
    if (!name.starts_with("data/")) continue;
    const auto record = original.text(name);
    writer.writeRecord(name, record.data(), record.size());
  }
  writer.writeEndOfFile();
  io::parse_exported(archive, "input", at::kFloat);
}

/// The first ten bytes are the labels' file.
void parse_idx(std::string_view bytes) {
  static const TempFolder folder;
  folder.write("train-labels-idx1-ubyte", bytes.substr(0, 10));
  folder.write("train-images-idx3-ubyte", bytes.substr(std::min<size_t>(10, bytes.size())));
  data::locate("idx", folder.path()).read(data::Split::train);
}

void parse_array(std::string_view bytes) {
  const auto array = io::parse_npy(as_tensor(bytes), "input");
  array.dim() > 2 ? data::pixels_of(array, {}, "input") : data::labels_of(array, "input");
}

void parse_matlab(std::string_view bytes) { io::parse_mat(bytes, "input"); }

void parse_cifar(std::string_view bytes) {
  if (!bytes.starts_with('\x80')) {
    data::parse_binary_batch(as_tensor(bytes), 1, "input");
  } else if (bytes.find("names") == std::string_view::npos) {
    data::parse_python_batch(as_tensor(bytes), "input");
  } else {
    data::parse_python_names(as_tensor(bytes), "input");
  }
}

void parse_fraction(std::string_view bytes) {
  const auto number = parse_number(bytes);
  TORCH_CHECK(!number || parse_number(number_text(*number)) == number, "it does not read back");
}

}  // namespace

const std::map<std::string, std::function<void(std::string_view)>>& parsers() {
  static const std::map<std::string, std::function<void(std::string_view)>> all{
      {"pickle", parse_pickle},     {"safetensors", parse_weights}, {"exported", parse_graph},
      {"idx", parse_idx},           {"npy", parse_array},           {"cifar", parse_cifar},
      {"fraction", parse_fraction}, {"mat", parse_matlab}};
  return all;
}

}  // namespace temper::test
