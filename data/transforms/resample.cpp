#include <temper/data/transforms/resample.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

namespace temper::data {
namespace {

using Filter = Resampler::Filter;
using io::Picture;

constexpr int kFractionBits = 22;
constexpr int32_t kOneHalf = 1 << (kFractionBits - 1);

/// A triangle, or the cubic with a = −0.5.
double filter_at(Interpolation interpolation, double place) {
  const double x = std::abs(place);
  if (interpolation == Interpolation::bilinear) return x < 1 ? 1 - x : 0;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// Builds the filter for `count` outputs from `first`, where `inputs` places from `origin` are
/// scaled to `outputs` places.
Filter make_filter(Interpolation interpolation, int64_t origin, int64_t inputs, int64_t outputs,
                   int64_t first, int64_t count) {
  const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double stretch = std::max(scale, 1.0);
  const double reach =
      inputs == outputs ? 0.5 : (interpolation == Interpolation::bicubic ? 2 : 1) * stretch;
  const auto span_of = [&](int64_t output) {
    const double centre = (static_cast<double>(output) + 0.5) * scale;
    // NOLINTBEGIN(bugprone-incorrect-roundings): it is Pillow's rounding that counts
    return std::tuple(centre, std::max<int64_t>(static_cast<int64_t>(centre - reach + 0.5), 0),
                      std::min(static_cast<int64_t>(centre + reach + 0.5), inputs));
    // NOLINTEND(bugprone-incorrect-roundings)
  };
  const auto [begin, end] =
      std::pair(std::max<int64_t>(first, 0), std::min(first + count, outputs));
  Filter filter{.padding = begin - first};
  for (int64_t output = begin; output < end; ++output) {
    const auto [centre, low, high] = span_of(output);
    filter.taps = std::max(filter.taps, high - low);
  }
  filter.weights.resize((end - begin) * filter.taps);
  std::vector<double> exact(filter.taps);
  for (int64_t output = begin; output < end; ++output) {
    const auto [centre, low, high] = span_of(output);
    double total = 0;
    for (int64_t i = low; i < high; ++i)
      total += exact[i - low] =
          filter_at(interpolation, (static_cast<double>(i) - centre + 0.5) * (1 / stretch));
    // All outputs have as many taps, so that loops have one length. The spare ones weigh nothing.
    const int64_t start = std::min(low, inputs - filter.taps);
    filter.firsts.push_back(origin + start);
    for (int64_t i = low; i < high; ++i)
      filter.weights[(output - begin) * filter.taps + i - start] =
          static_cast<int32_t>(std::lround(exact[i - low] / total * (1 << kFractionBits)));
  }
  return filter;
}

// The loops over a row. They take only pointers, since Clang fails to link constructors in clones.
#define TEMPER_ROW_LOOP __attribute__((target_clones("avx2", "default"))) void

TEMPER_ROW_LOOP widen(const uint8_t* levels, int64_t count, int32_t* numbers) {
  for (int64_t i = 0; i < count; ++i) numbers[i] = levels[i];
}

TEMPER_ROW_LOOP add_weighted(const uint8_t* levels, int32_t weight, int64_t count, int32_t* sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * levels[i];
}

TEMPER_ROW_LOOP sum_taps(const int32_t* pixels, int64_t left, const int64_t* firsts,
                         const int32_t* weights, int64_t taps, int64_t count, int32_t* sums) {
  using Channels = int32_t __attribute__((vector_size(16), aligned(4), may_alias));
  for (int64_t x = 0; x < count; ++x) {
    const auto* pixel = reinterpret_cast<const Channels*>(pixels) + (firsts[x] - left);
    Channels sum{};
#ifdef __clang__
#pragma nounroll
#endif
    for (int64_t tap = 0; tap < taps; ++tap) sum += pixel[tap] * *weights++;
    reinterpret_cast<Channels*>(sums)[x] = sum;
  }
}

TEMPER_ROW_LOOP round_to_levels(const int32_t* sums, int64_t count, uint8_t* levels) {
  for (int64_t i = 0; i < count; ++i) {
    const int32_t level = (sums[i] + kOneHalf) >> kFractionBits;
    levels[i] = level < 0 ? 0 : level > 255 ? 255 : level;
  }
}

TEMPER_ROW_LOOP take_channel(const uint8_t* pixels, int channel, int64_t count, uint8_t* plane) {
  for (int64_t x = 0; x < count; ++x) {
    uint32_t word = 0;
    std::memcpy(&word, pixels + x * Picture::kPixelBytes, sizeof word);
    plane[x] = word >> (8 * channel);
  }
}

/// The columns of `to` are the filter's outputs.
void filter_across(const Picture& from, const Filter& filter, const Picture& to) {
  std::vector<int32_t> row(from.box.width * Picture::kPixelBytes);
  std::vector<int32_t> sums(to.box.width * Picture::kPixelBytes);
  for (int64_t y = to.box.top; y < to.box.top + to.box.height; ++y) {
    widen(from.pixel(y, from.box.left), std::ssize(row), row.data());
    sum_taps(row.data(), from.box.left, filter.firsts.data(), filter.weights.data(), filter.taps,
             to.box.width, sums.data());
    round_to_levels(sums.data(), std::ssize(sums), to.pixel(y, 0));
  }
}

/// Filters vertically: the rows of `to` are the filter's outputs.
void filter_down(const Picture& from, const Filter& filter, const Picture& to) {
  std::vector<int32_t> sums(to.box.width * Picture::kPixelBytes);
  for (int64_t y = 0; y < to.box.height; ++y) {
    std::ranges::fill(sums, 0);
    for (int64_t tap = 0; tap < filter.taps; ++tap)
      add_weighted(from.pixel(filter.firsts[y] + tap, to.box.left),
                   filter.weights[y * filter.taps + tap], std::ssize(sums), sums.data());
    round_to_levels(sums.data(), std::ssize(sums), to.pixel(y, to.box.left));
  }
}

}  // namespace

Resampler::Resampler(const Framing& framing)
    : framing_(framing),
      down_(make_filter(framing.interpolation, framing.source.top, framing.source.height,
                        framing.scaled_height, framing.window.top, framing.window.height)),
      across_(make_filter(framing.interpolation, framing.source.left, framing.source.width,
                          framing.scaled_width, framing.window.left, framing.window.width)) {}

io::Box Resampler::needed() const {
  const auto length = [](const Filter& filter) {
    return filter.firsts.back() + filter.taps - filter.firsts.front();
  };
  return {down_.firsts.front(), across_.firsts.front(), length(down_), length(across_)};
}

void Resampler::write(const Picture& picture, int64_t channels, uint8_t* planes) const {
  const auto part = needed();
  const Picture scaled({0, 0, std::ssize(down_.firsts), std::ssize(across_.firsts)});
  // Each pass rounds, so their order shows. Pillow changes it for a very tall image.
  if (const auto& source = framing_.source;
      source.height > 100 * source.width && framing_.scaled_height < source.height) {
    const Picture lower({0, part.left, scaled.box.height, part.width});
    filter_down(picture, down_, lower);
    filter_across(lower, across_, scaled);
  } else {
    const Picture narrower({part.top, 0, part.height, scaled.box.width});
    filter_across(picture, across_, narrower);
    filter_down(narrower, down_, scaled);
  }

  const auto [height, width] = std::pair(framing_.window.height, framing_.window.width);
  if (scaled.box.height < height || scaled.box.width < width)
    std::fill_n(planes, channels * height * width, 0);
  for (int channel = 0; channel < channels; ++channel) {
    for (int64_t y = 0; y < scaled.box.height; ++y)
      take_channel(scaled.pixel(y, 0), channel, scaled.box.width,
                   planes + (channel * height + down_.padding + y) * width + across_.padding);
  }
}

}  // namespace temper::data
