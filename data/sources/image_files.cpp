#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/sources/image_files.h>
#include <temper/data/sources/streamed_images.h>
#include <temper/data/subset.h>
#include <temper/io/formats/image.h>

namespace temper::data {
namespace {

/// Grey images among coloured ones get three equal channels.
at::Tensor decoded_now(const EncodedImages& encoded, const Preprocessing& preprocessing) {
  const int64_t count = encoded.names.size();
  at::Tensor pixels;

  for (int64_t i = 0; i < count; ++i) {
    const auto image = decoded(encoded, i, preprocessing);
    if (pixels.defined())
      check_same_size(encoded, i, image.sizes().slice(1), pixels.sizes().slice(2));
    if (!pixels.defined() || image.size(0) > pixels.size(1)) {
      io::check_fits_in_memory(
          c10::str("a dataset of ", count, " images of ", shape_text(image.sizes())),
          static_cast<double>(count * image.numel()));
      const auto wider = at::empty({count, image.size(0), image.size(1), image.size(2)}, at::kByte);
      pixels = pixels.defined() ? wider.copy_(pixels) : wider;
    }
    pixels[i].copy_(image);
  }
  return pixels;
}

/// Scanners and microscopes write 10 to 14 bits into files of 16, which would be nearly black.
void check_range_is_used(const EncodedImages& encoded) {
  constexpr int64_t kProbed = 64;
  constexpr int64_t kQuarter = 1 << 14;
  int64_t brightest = 0;
  for (int64_t i = 0; i < std::min(kProbed, encoded.names.size()); ++i) {
    const auto own = io::brightest_of_16_bits(encoded.bytes(i), encoded.where(i));
    if (!own || *own >= kQuarter) return;
    brightest = std::max(brightest, *own);
  }
  refuse(encoded.where(0), " and the images after it have 16 bits, but no value above ", brightest,
         "; say how many bits they use with data.bits, such as 12, or 16 if they are that dark");
}

}  // namespace

std::string EncodedImages::where(int64_t index) const {
  return spans.empty() ? (place / names[index]).string()
                       : c10::str(shards[spans[index][0]].string(), ": ", names[index]);
}

std::string EncodedImages::bytes(int64_t index) const {
  if (spans.empty()) return io::read_file(place / names[index]);
  const auto& [shard, start, size] = spans[index];
  return io::read_part(shards[shard], start, size);
}

EncodedImages EncodedImages::only(std::span<const int64_t> rows) const {
  EncodedImages some{{}, {}, class_names, place, shards, {}, bits, states_labels};
  for (const int64_t row : rows) {
    some.names.add(names[row]);
    some.labels.push_back(labels[row]);
    if (!spans.empty()) some.spans.push_back(spans[row]);
  }
  return some;
}

int64_t EncodedImages::size(int64_t index) const {
  if (!spans.empty()) return spans[index][2];
  std::error_code unreadable;
  const auto bytes = file_size(place / names[index], unreadable);
  if (unreadable) refuse(where(index), ": ", unreadable.message());
  return static_cast<int64_t>(bytes);
}

void ImageFileOptions::visit(Fields& field) {
  preprocessing.visit(field);
  field("list", list, "a file listing the images to read, or \"robustbench\" for its 5000 images");
  field("stream", stream,
        "decode images on demand; by default if they are preprocessed, or beyond 256 MB");
  field("workers", workers,
        "threads that decode on demand; by default the rank's share of the cores")
      .at_least(1)
      .at_most(1024);
  field("bits", bits, "how many bits the images of 16 use, such as 12").at_least(8).at_most(16);
}

Dataset open_images(EncodedImages encoded, const ImageFileOptions& options, int64_t limit) {
  const auto rows = rows_from_all_classes(at::tensor(encoded.labels, at::kLong), limit);
  if (limit < encoded.names.size()) {
    const auto taken = rows.defined() ? rows : at::arange(limit);
    encoded = encoded.only({taken.const_data_ptr<int64_t>(), static_cast<size_t>(limit)});
  }
  encoded.bits = options.bits.value_or(16);
  if (!options.bits) check_range_is_used(encoded);

  constexpr int64_t kMostInMemory = int64_t{256} << 20;
  const Preprocessing preprocessing(options.preprocessing);
  const bool streams =
      options.stream
          ? *options.stream
          : preprocessing.follows_pillow() ||
                decoded(encoded, 0, preprocessing).numel() * encoded.names.size() > kMostInMemory;
  const bool states_labels = encoded.states_labels;
  Dataset dataset;
  if (streams) {
    dataset = Dataset::of(streamed(std::move(encoded), preprocessing, options.workers));
  } else {
    std::vector<std::string> files(encoded.names.size());
    for (size_t i = 0; i < files.size(); ++i) files[i] = encoded.names[static_cast<int64_t>(i)];
    dataset = {decoded_now(encoded, preprocessing), at::tensor(encoded.labels, at::kLong),
               encoded.class_names, files};
  }
  dataset.provenance.states_labels = states_labels;
  dataset.provenance.rows = rows;
  return dataset;
}

}  // namespace temper::data
