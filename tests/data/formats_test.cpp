#include <temper/data/sources/arrays.h>
#include <temper/io/formats/image.h>
#include <temper/io/formats/members.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/testing.h>

#include <fstream>

namespace temper::test {
namespace {

io::Path saved(const std::string& name) { return source("tests/fixtures/datasets") / name; }

data::Dataset training_set(const io::Path& path, const Options& options = {}) {
  return data::locate("", path, options).read(data::Split::train).value();
}

/// As tests/fixtures/make_datasets.py fills them.
void check_holds_pattern(const data::Dataset& dataset, at::IntArrayRef sizes) {
  REQUIRE(pixels_of(dataset).sizes() == sizes);
  const auto rows = at::arange(sizes[0]);
  CHECK(pixels_of(dataset)
            .flatten(1)
            .eq((at::arange(pixels_of(dataset)[0].numel()) + 7 * rows.unsqueeze(1)) % 251)
            .all()
            .item<bool>());
  CHECK(dataset.labels.equal(rows % 3));
}

}  // namespace

TEST_CASE("CIFAR's Python batches read alike from any pickle protocol, unpacked or not") {
  const auto unpacked = training_set(saved("unpacked"));
  check_holds_pattern(unpacked, {5, 3, 32, 32});
  CHECK(unpacked.class_names.at(9) == "class 9");
  if (!io::reads_archives()) SKIP("no libarchive");

  const TempFolder folder;
  const auto bytes = io::read_file(saved("cifar-10-python.tar.gz"));
  folder.write("a/cifar-10-python.tar.gz", bytes);
  check_holds_pattern(training_set(folder / "a"), {5, 3, 32, 32});
  check_holds_pattern(training_set(folder.write("b/download (1).tgz", bytes)), {5, 3, 32, 32});
  // It has a member named "../escaped".
  CHECK(std::ranges::distance(std::filesystem::recursive_directory_iterator(folder.path())) == 4);

  const auto hundred = training_set(saved("cifar-100-python.tar.gz"));
  check_holds_pattern(hundred, {5, 3, 32, 32});
  CHECK(hundred.classes() == 100);
  folder.write("a/cifar-10-python.tar.gz", bytes.substr(0, bytes.size() / 2));
  CHECK_THAT(refusal([&] { training_set(folder / "a"); }), has("cut short"));
}

TEST_CASE("arrays read alike with channels first or last, as bytes or floats") {
  check_holds_pattern(training_set(saved("npy")), {5, 3, 6, 8});
  if (!io::reads_archives()) SKIP("no libarchive");
  for (const char* name : {"keras.npz", "floats.npz", "unnamed.npz"}) {
    CAPTURE(name);
    check_holds_pattern(training_set(saved(name)), {5, 3, 6, 8});
  }
  check_holds_pattern(data::locate("", saved("keras.npz")).read(data::Split::test).value(),
                      {2, 3, 6, 8});
  CHECK_THAT(refusal([] { training_set(saved("normalised.npz")); }), has("ranges from -2"));
  CHECK_THAT(refusal([] { training_set(saved("objects.npz")); }), has("must hold numbers"));
  CHECK_THAT(refusal([] { data::pixels_of(at::zeros({9, 3, 8, 3}), {}, "x"); }), has("data.order"));
}

TEST_CASE("extra data stays on disk, and must fit the training set") {
  const TempFolder folder;
  constexpr int64_t kImages = 400'000;
  const data::Dataset like{
      at::zeros({1, 3, 1000, 1000}, at::kByte), at::zeros({1}, at::kLong), {"a", "b"}};
  const auto header = npy_header("|u1", {kImages, 1000, 1000, 3});
  resize_file(folder.write("images.npy", header),
              header.size() + kImages * 3'000'000);  // all a hole
  folder.write("labels.npy", npy_header("|u1", {kImages}) + std::string(kImages, 1));
  CHECK(data::open_extra_data(folder.path(), like)
            .fetch(kImages - 1, kImages)
            .sum()
            .item<int64_t>() == 0);
  CHECK_THAT(refusal([&] { training_set(folder.path()); }), has("GB of memory"));

  folder.write("labels.npy", npy_header("|u1", {kImages}) + std::string(kImages, 2));
  CHECK_THAT(refusal([&] { data::open_extra_data(folder.path(), like); }), has("the label 2"));
  if (!io::reads_archives()) SKIP("no libarchive");
  CHECK_THAT(refusal([&] { data::open_extra_data(saved("extra-8.npz"), like); }), has("1×8×8"));

  // A change to the file shows in an array that was opened before it.
  const auto file = folder.write("extra.npz", io::read_file(saved("extra-8.npz")));
  const auto extra =
      data::open_extra_data(file, {at::zeros({1, 1, 8, 8}), like.labels, {"a", "b", "c"}});
  check_holds_pattern(extra, {20, 1, 8, 8});
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary)
          .seekp(static_cast<int64_t>(io::read_file(file).find("\1\2\3\4\5")))
      << '\77';
  CHECK(pixels_of(extra).flatten()[1].item<int64_t>() == 63);
}

TEST_CASE("class folders take grey, RGBA, 16-bit and palette images, and mixed sizes with resize") {
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  create_directories(folder / "b/.ipynb_checkpoints");
  copy(saved("images"), folder / "a");
  copy(saved("images"), folder / "b");
  folder.write("b/Thumbs.db", "x");
  CHECK_THAT(refusal([&] { training_set(folder.path()); }),
             has("wide.JPEG is 17×40") && has("data.resize"));
  CHECK_THAT(refusal([&] { training_set(folder.path(), {{"resize", "6,8"}}); }),
             has("data.interpolation") && has("data.resize_to_fill"));
  const auto dataset = training_set(folder.path(), {{"resize_to_fill", "6,8"}});
  CHECK(largest_difference(pixels_of(dataset), at::full({10, 3, 6, 8}, 100)) == 0);

  for (const char* name : {"wide.JPEG", "alpha.png"}) {
    const auto whole = io::read_file(saved("images") / name);
    const auto file = folder.write(io::Path("b") / name, whole.substr(0, whole.size() - 20));
    CHECK_THAT(refusal([&] { io::read_image(file); }), has(name) && has("cut short"));
  }
}

}  // namespace temper::test
