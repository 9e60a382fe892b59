#pragma once

#include <temper/core/error.h>

#include <string_view>

namespace temper::io {

/// Refuses JSON that would take far more memory or stack than its size, before it is parsed.
inline void check_json_limits(std::string_view text, const std::string& what) {
  constexpr int kDeepest = 64;
  constexpr int kMostValues = 5'000'000;
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepest)
      refuse(what, " is nested beyond the limit of 64 levels");
    if ((letter == ',' || letter == '[' || letter == '{') && ++values > kMostValues)
      refuse(what, " is beyond the limit of 5 million values");
  }
}

}  // namespace temper::io
