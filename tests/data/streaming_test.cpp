#include <temper/data/loader.h>
#include <temper/data/source.h>
#include <temper/data/transforms/random_crop.h>
#include <temper/tests/support/pictures.h>
#include <temper/tests/support/transforms.h>

#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <set>

namespace temper::test {
namespace {

data::Dataset pictures_in(const TempFolder& folder, Options options) {
  options.merge(Options{{"resize", "9"}, {"center_crop", "8"}});
  return data::locate("", folder.path(), options).read(data::Split::train).value();
}

}  // namespace

TEST_CASE("streamed batches depend on the seed and the epoch, and not on ranks or threads") {
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  write_pictures(folder, "", 20);
  CHECK(pictures_in(folder, {})
            .fetch(0, 20)
            .equal(pixels_of(pictures_in(folder, {{"stream", "false"}}))));
  const auto all_of = [&](int64_t ranks, const char* workers, uint64_t key) {
    const auto cropped =
        data::randomly_cropped(pictures_in(folder, {{"workers", workers}}), {6, 6, 0.08, key});
    std::vector<data::Loader> loaders;
    loaders.reserve(ranks);
    for (int64_t rank = 0; rank < ranks; ++rank) {
      loaders.emplace_back(cropped, at::arange(20),
                           data::LoaderOptions{.batch_size = 9,
                                               .shuffle = true,
                                               .augmentation = {.flip = true},
                                               .device = device(),
                                               .rank = rank,
                                               .ranks = ranks,
                                               .transforms = mixing(0.3, 0.8)});
    }
    std::vector<at::Tensor> rows;
    for (int64_t index = 0; index < 3; ++index) {
      for (const auto& loader : loaders) {
        const auto batch = loader.batch(index);
        rows.push_back(at::cat({batch.images.flatten(1), batch.mixture}, 1));
      }
    }
    return at::cat(rows);
  };
  CHECK(largest_difference(all_of(1, "1", 5), all_of(3, "4", 5)) < 1e-6);
  CHECK(largest_difference(all_of(1, "1", 5), all_of(1, "1", 6)) > 0.1);
}

TEST_CASE("JPEG files reach the device as they reach the CPU, and a GPU through pinned memory",
          "[gpu]") {
  const TempFolder folder;
  for (int i = 0; i < 9; ++i)
    folder.write(c10::str(i % 2, "/", i, ".jpg"),
                 io::read_file(source("tests/fixtures/datasets/noise.jpg")));
  const auto cropped = data::randomly_cropped(pictures_in(folder, {}), {6, 6, 0.08, 1});
  const data::Loader loader(cropped, at::arange(9), {.batch_size = 3, .device = device()});
  const auto all =
      at::cat({loader.batch(0).images, loader.batch(1).images, loader.batch(2).images});
  CHECK(largest_difference(all.cpu(), cropped.fetch(0, 9) / 255) < 1e-6);
  if (device().is_cpu()) SKIP("pinned memory needs a GPU");
  cropped.images->prefetch_pinned(at::arange(2));
  CHECK(cropped.fetch(0, 2).is_pinned());
}

TEST_CASE("a streamed dataset's fingerprint covers names, labels, preprocessing and some pixels") {
  if (!io::reads_images()) SKIP("no codecs");
  const TempFolder folder;
  write_pictures(folder, "", 6);
  std::set fingerprints{pictures_in(folder, {}).fingerprint(),
                        pictures_in(folder, {{"workers", "3"}}).fingerprint()};
  CHECK(fingerprints.size() == 1);
  fingerprints.insert(pictures_in(folder, {{"interpolation", "bicubic"}}).fingerprint());
  rename(folder / "dark/4.png", folder / "dark/5.png");
  fingerprints.insert(pictures_in(folder, {}).fingerprint());
  folder.write("dark/5.png", io::read_file(folder / "dark/0.png"));
  fingerprints.insert(pictures_in(folder, {}).fingerprint());
  CHECK(fingerprints.size() == 4);
}

TEST_CASE("a random resized crop lies in the image, with torchvision's areas and shapes") {
  double areas = 0;
  for (int64_t sample = 0; sample < 2000; ++sample) {
    const auto box = data::random_framing({224, 224, 0.08, 1}, sample, 375, 500).source;
    const double area = static_cast<double>(box.height * box.width) / (375 * 500);
    const double aspect = static_cast<double>(box.width) / static_cast<double>(box.height);
    REQUIRE((box.top >= 0 && box.left >= 0 && box.top + box.height <= 375 &&
             box.left + box.width <= 500));
    REQUIRE((area > 0.079 && aspect > 0.74 && aspect < 1.35));
    areas += area;
  }
  CHECK(areas / 2000 == Approx(0.433).margin(0.015));  // as in 100,000 of torchvision's
  const auto narrow = data::random_framing({8, 8, 1, 1}, 0, 30, 400).source;
  CHECK(std::tuple(narrow.top, narrow.left, narrow.height, narrow.width) ==
        std::tuple(0, 180, 30, 40));

  // Each column holds its number, so a crop rises from left to right.
  const data::Dataset ramps{
      at::arange(40, at::kByte).expand({3, 1, 30, 40}), at::zeros({3}, at::kLong), {"a"}};
  const auto crops = data::randomly_cropped(ramps, {5, 6, 0.08, 1}).fetch(0, 3).to(at::kLong);
  CHECK(crops.sizes() == at::IntArrayRef{3, 1, 5, 6});
  CHECK(crops.diff().min().item<int64_t>() > 0);
  CHECK(!crops[0].equal(crops[1]));
}

TEST_CASE("Mixup blends labels as it blends pixels, by shares of the beta distribution") {
  const double alpha = GENERATE(0.2, 2.0);
  const auto labels = at::arange(4000) % 2;
  const data::Dataset black_and_white{
      (255 * labels).to(at::kByte).view({-1, 1, 1, 1}), labels, {"black", "white"}};
  const auto batch =
      data::Loader(black_and_white, at::arange(4000),
                   {.batch_size = 4000, .device = device(), .transforms = mixing(0, alpha)})
          .batch(0);
  const auto white = batch.mixture.select(1, 1);
  CHECK(largest_difference(batch.images.flatten(), white) < 1e-6);
  CHECK(batch.labels.equal((white > 0.5).to(at::kLong)));
  CHECK(white.var().item<double>() == Approx(1 / (8 * alpha + 4)).epsilon(0.06));
}

}  // namespace temper::test
