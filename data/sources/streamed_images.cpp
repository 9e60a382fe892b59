#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/data/sources/streamed_images.h>
#include <temper/data/transforms/random_crop.h>
#include <temper/io/digest.h>
#include <temper/io/formats/image.h>

#include <ATen/Parallel.h>
#include <c10/util/env.h>
#include <sched.h>
#include <zlib.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

namespace temper::data {
namespace {

/// An image whose file has been decoded as far as its framing needs.
struct Framed {
  Framed(const EncodedImages& encoded, int64_t index,
         const std::function<Framing(int64_t, int64_t)>& frame)
      : picture(io::decode_picture(
            encoded.bytes(index), encoded.where(index),
            [&](int64_t height, int64_t width) {
              const auto framing = frame(height, width);
              sizes = {framing.window.height, framing.window.width};
              io::check_fits_in_memory(encoded.where(index),
                                       8.0 * static_cast<double>(sizes[0] * sizes[1]));
              return resampler.emplace(framing).needed();
            },
            encoded.bits)) {}

  std::array<int64_t, 2> sizes{};
  std::optional<Resampler> resampler;
  io::Picture picture;
};

/// Calls `work` on each number below `count`. Of several that throw, the lowest counts.
void share_among_threads(int64_t count, int64_t threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto take_turns = [&] {
    for (int64_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> others;
    for (int64_t more = std::min(threads, count) - 1; more > 0; --more)
      others.emplace_back(take_turns);
    take_turns();
  }
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

/// torchrun leaves each rank one compute thread, although it has a share of the cores.
int64_t usual_workers() {
  cpu_set_t cores;
  const auto ranks = parse_number(c10::utils::get_env("LOCAL_WORLD_SIZE").value_or(""));
  if (!ranks || *ranks < 1 || sched_getaffinity(0, sizeof(cores), &cores) != 0)
    return at::get_num_threads();
  return std::max<int64_t>(at::get_num_threads(), CPU_COUNT(&cores) / std::llround(*ranks));
}

class StreamedImages final : public ImageSet {
 public:
  struct Settings {
    std::shared_ptr<const EncodedImages> encoded;
    Preprocessing preprocessing;
    int64_t workers;
    std::array<int64_t, 3> sizes;
    std::optional<RandomCrop> crop = {};
  };

  explicit StreamedImages(Settings settings) : own_(std::move(settings)) {}

  at::Tensor labels() const override { return at::tensor(own_.encoded->labels, at::kLong); }
  std::vector<std::string> class_names() const override { return own_.encoded->class_names; }
  std::string file(int64_t index) const override { return std::string(own_.encoded->names[index]); }
  std::string identity() const override {
    return io::sha256({own_.encoded->names.letters(), own_.preprocessing.text()});
  }

  /// Times of modification would tell a copy of the files from the files, so contents count.
  std::string survey_files() const override {
    const auto& encoded = *own_.encoded;
    std::vector<std::array<int64_t, 2>> found(encoded.names.size());
    const auto for_each_image = [&](int64_t stride, const auto& look) {
      share_among_threads((encoded.names.size() + stride - 1) / stride, own_.workers,
                          [&](int64_t i) { look(i * stride); });
    };
    for_each_image(1, [&](int64_t i) {
      found[i][0] = encoded.size(i);
      if (found[i][0] == 0) refuse(encoded.where(i), " is empty");
    });
    constexpr int64_t kMostRead = int64_t{1} << 30;
    int64_t total = 0;
    for (const auto& each : found) total += each[0];
    for_each_image(total / kMostRead + 1, [&](int64_t i) {
      const auto bytes = encoded.bytes(i);
      io::check_whole(bytes, encoded.where(i));
      found[i][1] = static_cast<int64_t>(
          crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
    });
    return io::sha256(
        {{reinterpret_cast<const char*>(found.data()), found.size() * sizeof(found[0])}});
  }

  std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& crop) const override {
    auto cropping = own_;
    cropping.sizes = {own_.sizes[0], crop.height, crop.width};
    cropping.crop = crop;
    return std::make_shared<StreamedImages>(cropping);
  }

  at::Tensor fetch(const at::Tensor& indices) const override {
    if (const std::scoped_lock lock(mutex_); is_announced(indices)) return coming_.get();
    return filled(indices.contiguous(), blank(indices, /*pinned=*/false));
  }

  void prefetch(const at::Tensor& indices) const override { announce(indices, false); }
  void prefetch_pinned(const at::Tensor& indices) const override { announce(indices, true); }

 private:
  bool is_announced(const at::Tensor& indices) const {
    return coming_.valid() && announced_.equal(indices);
  }

  /// The caller's thread allocates, since another that did would spoil a CUDA Graph's capture.
  void announce(const at::Tensor& indices, bool pinned) const {
    const std::scoped_lock lock(mutex_);
    if (is_announced(indices)) return;
    announced_ = indices.clone(at::MemoryFormat::Contiguous);
    coming_ = std::async(std::launch::async, &StreamedImages::filled, this, announced_,
                         blank(indices, pinned));
  }

  at::Tensor blank(const at::Tensor& indices, bool pinned) const {
    const auto& [channels, height, width] = own_.sizes;
    return at::empty({indices.numel(), channels, height, width},
                     at::TensorOptions(at::kByte).pinned_memory(pinned));
  }

  at::Tensor filled(const at::Tensor& indices, const at::Tensor& images) const {
    const auto* each = indices.const_data_ptr<int64_t>();
    auto* bytes = images.mutable_data_ptr<uint8_t>();
    share_among_threads(indices.numel(), own_.workers,
                        [&](int64_t i) { write(each[i], bytes + i * images.stride(0)); });
    return images;
  }

  void write(int64_t index, uint8_t* planes) const {
    const auto& [encoded, preprocessing, workers, sizes, crop] = own_;
    const auto check = [&](at::IntArrayRef found, bool is_grey) {
      check_same_size(*own_.encoded, index, found, at::IntArrayRef(own_.sizes).slice(1));
      if (!is_grey && own_.sizes[0] == 1)
        refuse(own_.encoded->where(index),
               " is in colour, but the first images are all grey; put a coloured one among "
               "them, or set data.stream = false");
    };
    if (!crop && !preprocessing.follows_pillow()) {
      const auto image = decoded(*encoded, index, preprocessing);
      check(image.sizes().slice(1), image.size(0) == 1);
      at::from_blob(planes, sizes, at::kByte).copy_(image);
      return;
    }
    const Framed image(*encoded, index, [&](int64_t height, int64_t width) {
      if (!own_.crop) return own_.preprocessing.framing(height, width);
      auto framing = random_framing(*own_.crop, index, height, width);
      framing.interpolation = own_.preprocessing.interpolation();
      return framing;
    });
    check(image.sizes, image.picture.is_grey);
    image.resampler->write(image.picture, sizes[0], planes);
  }

  Settings own_;
  mutable std::mutex mutex_;
  mutable at::Tensor announced_;
  /// The last member, so that it is waited for while the others still live.
  mutable std::future<at::Tensor> coming_;
};

}  // namespace

at::Tensor decoded(const EncodedImages& encoded, int64_t index,
                   const Preprocessing& preprocessing) {
  if (!preprocessing.follows_pillow())
    return preprocessing.decoded(encoded.bytes(index), encoded.where(index), encoded.bits);
  const Framed image(encoded, index, [&](int64_t height, int64_t width) {
    return preprocessing.framing(height, width);
  });
  auto planes =
      at::empty({image.picture.is_grey ? 1 : 3, image.sizes[0], image.sizes[1]}, at::kByte);
  image.resampler->write(image.picture, planes.size(0), planes.mutable_data_ptr<uint8_t>());
  return planes;
}

void check_same_size(const EncodedImages& encoded, int64_t index, at::IntArrayRef own,
                     at::IntArrayRef first) {
  if (own == first) return;
  refuse(encoded.where(index), " is ", shape_text(own), ", but ", encoded.where(0), " is ",
         shape_text(first),
         "; all images must have one size, which data.preprocess gives them, or data.resize with "
         "data.center_crop, or data.resize_to_fill");
}

std::shared_ptr<const ImageSet> streamed(EncodedImages encoded, const Preprocessing& preprocessing,
                                         std::optional<int64_t> workers) {
  constexpr int64_t kProbed = 64;
  const auto first = decoded(encoded, 0, preprocessing);
  std::array sizes{first.size(0), first.size(1), first.size(2)};
  for (int64_t i = 1; sizes[0] == 1 && i < std::min(kProbed, encoded.names.size()); ++i)
    sizes[0] = decoded(encoded, i, preprocessing).size(0);
  return std::make_shared<StreamedImages>(
      StreamedImages::Settings{std::make_shared<EncodedImages>(std::move(encoded)), preprocessing,
                               workers.value_or(usual_workers()), sizes});
}

}  // namespace temper::data
