// bench-loader FOLDER BATCH [crop]: prints the images per second of one pass over class folders,
// with Res256Crop224, or with a random resized crop and a flip.

#include <temper/data/loader.h>
#include <temper/data/source.h>
#include <temper/data/transforms/random_crop.h>

#include <ATen/ATen.h>

#include <chrono>
#include <iostream>

int main(int count, char** words) try {
  using namespace temper;
  if (count < 3) {
    std::cout << "usage: bench-loader FOLDER BATCH [crop]\n";
    return 0;
  }
  auto images = data::locate("", words[1], {{"preprocess", "Res256Crop224"}})
                    .read(data::Split::train)
                    .value();
  const bool crops = count > 3;
  if (crops) images = data::randomly_cropped(images, {224, 224, 0.08, 0});
  const data::Loader loader(
      images, at::arange(images.size()),
      {.batch_size = std::stoll(words[2]), .shuffle = true, .augmentation = {.flip = crops}});
  const auto started = std::chrono::steady_clock::now();
  for (int64_t index = 0; index < loader.batches(); ++index) loader.batch(index);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
  std::cout << static_cast<double>(images.size()) / seconds.count() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
