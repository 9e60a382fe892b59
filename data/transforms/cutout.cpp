#include <temper/data/transforms/random_box.h>
#include <temper/data/transforms/transform.h>

namespace temper::data {
namespace {

/// Cutout (DeVries and Taylor, 2017): a black square, centred anywhere in the image.
struct Cutout final : Transform {
  struct Options {
    int64_t side = 16;
    void visit(Fields& field) {
      field("side", side, "the side of the black square, in pixels").at_least(1).at_most(1e4);
    }
  };

  Cutout(int64_t /*classes*/, const Options& options) : side(options.side) {}

  nn::Batch operator()(nn::Batch batch, kernels::RngKey /*rng*/) const override {
    const auto draws = draws_for(batch, kernels::Purpose::cutout);
    const auto length = at::full_like(draws[0], side);
    batch.images = batch.images.masked_fill(random_box(batch.images, draws, length, length), 0);
    return batch;
  }
  bool capturable() const override { return true; }

  int64_t side;
};

const bool kCutoutAdded =
    transforms().add<Cutout>("cutout", "Cutout, which blacks out a random square of each image");

}  // namespace
}  // namespace temper::data
