#pragma once

#include <temper/io/formats/image.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>

namespace temper::test {

/// PNG files of many sizes in the class folders "dark" and "light".
inline void write_pictures(const TempFolder& root, const io::Path& folder, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto pixels = i % 2 * 150 + 100 * uniform(i, {3, 12 + i % 5, 10 + i % 7}).cpu();
    root.write(folder / (i % 2 == 0 ? "dark" : "light") / c10::str(i, ".png"),
               io::encode_png(pixels.to(at::kByte)));
  }
}

}  // namespace temper::test
