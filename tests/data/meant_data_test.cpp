#include <temper/data/source.h>
#include <temper/io/formats/image.h>
#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/testing.h>

#include <torch/csrc/jit/serialization/pickle.h>

namespace temper::test {
namespace {

using data::Split;

at::Tensor flat_images(int level) { return at::full({4, 1, 6, 6}, level, at::kByte); }
at::Tensor four_labels() { return at::arange(4) % 2; }

io::Path write_npy(const TempFolder& folder, const std::string& name, const at::Tensor& values) {
  return folder.write(name + ".npy",
                      npy_header("|u1", values.sizes()) + bytes_of(values.to(at::kByte)));
}

int level_read(const io::Path& path, Split split = Split::test) {
  return pixels_of(data::locate("", path).read(split).value()).max().item<int>();
}

}  // namespace

TEST_CASE("a path that names a file means that file") {
  const TempFolder folder;
  write_npy(folder, "x_test", flat_images(10));
  write_npy(folder, "y_test", four_labels());
  CHECK(level_read(write_npy(folder, "test_corrupted", flat_images(20))) == 20);
  const WarningCollector doubts;
  CHECK(level_read(folder.path()) == 10);
  CHECK_THAT(join(doubts.texts), has("skipping 1") && has("test_corrupted.npy"));
  CHECK(level_read(write_npy(folder, "x_test_adv", flat_images(30))) == 30);
  CHECK_THAT(refusal([&] { level_read(folder.path()); }),
             has("x_test.npy or ") && has("x_test_adv.npy"));

  for (int batch = 1; batch <= 5; ++batch)
    folder.write(c10::str("cifar/data_batch_", batch, ".bin"),
                 std::string(3073, static_cast<char>(batch)));
  CHECK(level_read(folder / "cifar/data_batch_2.bin", Split::train) == 2);
}

TEST_CASE("arrays are found by the names that people give them") {
  const auto names = GENERATE(std::array{"testX", "testY"}, std::array{"Xtest", "Ytest"},
                              std::array{"X_te", "y_te"});
  const TempFolder folder;
  write_npy(folder, names[0], flat_images(10));
  write_npy(folder, names[1], four_labels());
  CHECK(level_read(folder.path()) == 10);
  CHECK_FALSE(data::locate("", folder.path()).read(Split::train));
}

TEST_CASE("tensors that PyTorch saved are a dataset") {
  const TempFolder folder;
  const auto pair =
      torch::jit::pickle_save(c10::ivalue::Tuple::create(flat_images(51) / 255, four_labels()));
  CHECK(level_read(folder.write("a/test.pt", {pair.data(), pair.size()})) == 51);
  io::write_safetensors(folder / "all.safetensors",
                        {{{"x_test", flat_images(7)}, {"y_test", four_labels()}}});
  CHECK(level_read(folder / "all.safetensors") == 7);
}

TEST_CASE("folders that could be read in two ways are read the usual way, and the rest is named") {
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  const auto add = [&](const std::string& file, int level) {
    folder.write(file, io::encode_png(flat_images(level)[0]));
  };
  for (const char* name : {"a", "b"}) {
    add(c10::str("train/", name, "/0.png"), 1);
    add(c10::str("val/", name, "/0.png"), 2);
  }
  add("preview.png", 3);
  add("test/unlabelled.png", 4);
  folder.write("val/a/1.gif", "GIF89a");
  const WarningCollector doubts;
  CHECK(level_read(folder.path()) == 2);
  CHECK_THAT(join(doubts.texts), has("the test set is val") && has("skipped: test") &&
                                     has("skipping 2 files") && has("1.gif") && has("preview.png"));
}

TEST_CASE("numbered folders are sorted as data.class_order says") {
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  for (const char* name : {"1", "2", "10"})
    folder.write(io::Path(name) / "0.png", io::encode_png(flat_images(0)[0]));
  const auto classes = [&](const Options& options) {
    return join(data::locate("", folder.path(), options).read(Split::train).value().class_names);
  };
  CHECK(classes({}) == "1, 10, 2");
  CHECK(classes({{"class_order", "number"}}) == "1, 2, 10");
}

}  // namespace temper::test
