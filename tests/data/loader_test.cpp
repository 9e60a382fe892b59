#include <temper/data/loader.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>
#include <temper/tests/support/transforms.h>

namespace temper::test {
namespace {

/// Sorted by class, with the sizes 90, 8 and 2.
data::Dataset lopsided() {
  const auto index = at::arange(100);
  return {(uniform(1, {100, 1, 4, 4}) * 255).to(at::kCPU, at::kByte),
          index.ge(90).to(at::kLong) + index.ge(98),
          {"a", "b", "c"}};
}

/// One epoch's sample indices and images, with each batch's shards in rank order.
std::pair<at::Tensor, at::Tensor> epoch_of(int64_t epoch, uint64_t seed, int64_t batch_size,
                                           int64_t ranks) {
  std::vector<at::Tensor> samples;
  std::vector<at::Tensor> images;
  for (int64_t i = 0; i * batch_size < 100; ++i) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const data::Loader loader(lopsided(), at::arange(100),
                                {batch_size, true, {1, false, true}, seed, device(), rank, ranks},
                                epoch);
      const auto batch = loader.batch(i);
      samples.push_back(batch.key.value().samples.cpu());
      images.push_back(batch.images);
    }
  }
  return {at::cat(samples), at::cat(images)};
}

}  // namespace

TEST_CASE("shards are disjoint and cover the data, in an order set by seed and epoch alone") {
  const auto [order, images] = epoch_of(1, 0, 32, 1);
  CHECK(order.msort().equal(at::arange(100)));
  for (const int64_t ranks : {1, 2, 3, 8}) {
    const auto shared = epoch_of(1, 0, 49, ranks);
    CHECK(shared.first.equal(order));
    CHECK(shared.second.equal(images));
  }
  CHECK_FALSE(epoch_of(2, 0, 32, 1).first.equal(order));
  CHECK_FALSE(epoch_of(1, 1, 32, 1).first.equal(order));
}

TEST_CASE("a share of each batch is extra data, of which none comes twice before all have come") {
  const data::Dataset extra{at::full({100, 1, 4, 4}, 255, at::kByte), lopsided().labels};
  std::vector<at::Tensor> seen;
  for (const int64_t epoch : {1, 2}) {
    const data::Loader loader(
        lopsided(), at::arange(60),
        {.batch_size = 10, .shuffle = true, .device = device(), .extra = extra, .extra_share = 0.7},
        epoch);
    for (int64_t i = 0; i < loader.batches(); ++i) {
      const auto batch = loader.batch(i);
      const auto is_extra = batch.key->samples.ge(100);
      CHECK(is_extra.sum().item<int64_t>() == 7);
      CHECK(batch.images.flatten(1).eq(1).all(1).equal(is_extra));
      CHECK(batch.labels.cpu().equal(extra.labels.index({batch.key->samples.cpu() % 100})));
      seen.push_back(batch.key->samples.index({is_extra}).cpu());
    }
  }
  CHECK(at::cat(seen).bincount().max().item<int64_t>() == 1);
}

TEST_CASE("CutMix mixes labels as it mixes areas, and Cutout blackens a square, on any ranks") {
  // Each image has one value, which is its label.
  const auto labels = at::arange(64) % 2;
  const data::Dataset plain{
      (labels * 255).view({64, 1, 1, 1}).expand({64, 1, 16, 16}).to(at::kByte), labels, {"0", "1"}};
  const auto batch_of = [&](data::LoaderOptions options) {
    options.batch_size = 64;
    options.device = device();
    return data::Loader(plain, at::arange(64), options).batch(0);
  };
  const auto mixed = batch_of({.transforms = mixing(0.5, 0)});
  CHECK(largest_difference(mixed.mixture.select(1, 1), mixed.images.mean({1, 2, 3})) < 1e-6);
  CHECK(mixed.mixture.amax(1).lt(1).sum().item<int64_t>() == Approx(32).margin(12));
  CHECK(batch_of({.rank = 1, .ranks = 2, .transforms = mixing(0.5, 0)})
            .images.equal(mixed.images.slice(0, 32)));

  const auto black =
      batch_of({.transforms = {data::transforms().find("cutout", {{"side", 4}}).build(2)}})
          .images.slice(0, 1, 64, 2)
          .eq(0)
          .sum({1, 2, 3});
  CHECK(black.max().item<int64_t>() == 16);
  CHECK(black.min().item<int64_t>() >= 4);
}

TEST_CASE("floats are cropped and flipped as bytes are, and keep their values") {
  const auto bytes = lopsided();
  const auto floats = data::as_floats(pixels_of(bytes)) / 2;
  const auto images_of = [](const data::Dataset& dataset) {
    return data::Loader(dataset, at::arange(100), {100, true, {1, true, true}, 3, device()})
        .batch(0)
        .images;
  };
  CHECK(images_of({floats, bytes.labels}).equal(images_of(bytes) / 2));
  CHECK_THAT(refusal([&] { images_of({floats - 0.1, bytes.labels}); }),
             has("pixels lie in [0, 1]"));
}

TEST_CASE("validation holds every class, also when the files are sorted by class") {
  const auto dataset = lopsided();
  const auto class_sizes = [&](int64_t count) {
    const auto [kept, held_out] = data::hold_out(dataset, count);
    CHECK(at::cat({kept, held_out}).msort().equal(at::arange(100)));
    return values(dataset.labels.index({held_out}).bincount());
  };
  CHECK(class_sizes(3) == std::vector<double>{1, 1, 1});
  CHECK(class_sizes(50) == std::vector<double>{45, 4, 1});
  CHECK(class_sizes(97) == std::vector<double>{89, 7, 1});
  CHECK_THAT(refusal([&] { class_sizes(2); }), has("from 3 to 97"));
}

}  // namespace temper::test
