#include <temper/data/source.h>
#include <temper/io/formats/image.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/testing.h>

#include <zlib.h>

namespace temper::test {
namespace {

using data::Split;

data::Dataset read_split(const io::Path& path, Split split, const std::string& name = "") {
  return data::locate(name, path).read(split).value();
}

/// A 1×2 image of one colour.
std::string ppm(char red, char green, char blue) {
  return "P6 2 1 255\n" + std::string{red, green, blue, red, green, blue};
}

}  // namespace

TEST_CASE("CIFAR records give their fine label and their planes in order") {
  const TempFolder folder;
  const auto pixels = at::arange(3072).remainder(251);
  folder.write("ten/cifar-10-batches-bin/test_batch.bin", "\7" + bytes_of(pixels));
  folder.write("hundred/test.bin", "\3\77" + bytes_of(pixels));
  const auto ten = read_split(folder / "ten", Split::test);
  const auto hundred = read_split(folder / "hundred/test.bin", Split::test);
  CHECK(ten.labels.item<int64_t>() == 7);
  CHECK(hundred.labels.item<int64_t>() == 63);
  CHECK(hundred.classes() == 100);
  CHECK(values(pixels_of(ten)) == values(pixels));
  CHECK(pixels_of(hundred).equal(pixels_of(ten)));

  folder.write("cut/test_batch.bin", bytes_of(pixels));
  CHECK_THAT(refusal([&] { read_split(folder / "cut", Split::test); }), has("cut short"));
  folder.write("label/test_batch.bin", "\12" + bytes_of(pixels));
  CHECK_THAT(refusal([&] { read_split(folder / "label", Split::test); }), has("the label 10"));
}

TEST_CASE("IDX files read alike gzipped or not") {
  const TempFolder folder;
  const auto pixels = at::arange(12).view({2, 2, 3});
  const auto images = idx_file(pixels);
  folder.write("train-labels-idx1-ubyte", idx_file(at::tensor({2, 0})));
  const bool gzipped = GENERATE(false, true);
  const auto file =
      folder.write(gzipped ? "train-images-idx3-ubyte.gz" : "train-images.idx3-ubyte", images);
  if (gzipped) {
    gzFile packed = gzopen(file.c_str(), "wb");
    gzwrite(packed, images.data(), images.size());
    gzclose(packed);
  }
  const auto dataset = read_split(folder.path(), Split::train);
  CHECK(pixels_of(dataset).equal(pixels.unsqueeze(1).to(at::kByte)));
  CHECK(values(dataset.labels) == std::vector<double>{2, 0});
  CHECK(dataset.classes() == 3);

  resize_file(file, file_size(file) - 9);
  CHECK_THAT(refusal([&] { read_split(folder.path(), Split::train); }), has("cut short"));
}

TEST_CASE("class folders are read in turn, as RGB, with the training set's labels") {
  const TempFolder folder;
  for (const char* file :
       {"train/ant/1.ppm", "train/ant/2.PPM", "train/bee/1.ppm", "test/bee/1.ppm"}) {
    folder.write(file, ppm(10, 20, 30));
  }
  folder.write("train/ant/.DS_Store", "x");
  folder.write("train/ant/._1.ppm", "x");
  const auto reading = [&] { return refusal([&] { read_split(folder.path(), Split::train); }); };
  if (!io::reads_images()) {
    CHECK_THAT(reading(), has("no codecs"));
    SKIP("no codecs");
  }
  const auto train = read_split(folder.path(), Split::train);
  CHECK(values(train.labels) == std::vector<double>{0, 1, 0});
  CHECK(values(pixels_of(train)[0]) == std::vector<double>{10, 10, 20, 20, 30, 30});
  CHECK(read_split(folder.path(), Split::test).labels.item<int64_t>() == 1);

  folder.write("train/bee/2.ppm", "P6 1 1 255\nabc");
  CHECK_THAT(reading(), has("2.ppm is 1×1") && has("one size"));
  folder.write("train/bee/2.ppm", "<html>");
  CHECK_THAT(reading(), has("2.ppm: not an image"));
  create_directories(folder / "train/cat");
  CHECK_THAT(reading(), has("cat: this class has no images"));
}

TEST_CASE("a path without the dataset says what was looked for") {
  const TempFolder folder;
  CHECK_THAT(refusal([&] { data::locate("", folder / "absent"); }), has("no such file"));
  CHECK_THAT(refusal([&] { data::locate("cifar10", folder.path()); }), has("data_batch_1.bin"));
  CHECK_THAT(refusal([&] { data::locate("cifar-10", folder.path()); }), has("'cifar10'"));
}

}  // namespace temper::test
