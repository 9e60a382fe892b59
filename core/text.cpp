#include <temper/core/text.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

namespace temper {
namespace {

std::optional<double> parse_decimal(std::string_view text) {
  const auto first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return std::nullopt;
  const char* end = text.data() + text.find_last_not_of(" \t") + 1;
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data() + first, end, value);
  if (error != std::errc{} || stop != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  const auto slash = text.find('/');
  if (slash == std::string_view::npos) return parse_decimal(text);
  const auto top = parse_decimal(text.substr(0, slash));
  const auto bottom = parse_decimal(text.substr(slash + 1));
  if (!top || !bottom || !std::isfinite(*top / *bottom)) return std::nullopt;
  return *top / *bottom;
}

std::string number_text(double value) {
  const auto decimal = [](double number) {
    std::array<char, 32> digits{};
    return std::string(
        digits.data(),
        std::to_chars(digits.begin(), digits.end(), number, std::chars_format::general).ptr);
  };
  const double levels = std::round(value * 255'000) / 1000;
  auto plain = decimal(value);
  auto fraction = decimal(levels) + "/255";
  return levels > 0 && levels / 255 == value && fraction.size() < plain.size() ? fraction : plain;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

std::string plain_name(std::string_view name) {
  auto result = lower_case(name);
  std::ranges::replace(result, '_', '-');
  return result;
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < words.size(); ++i) result.append(i > 0 ? separator : "").append(words[i]);
  return result;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    auto part = text.substr(start, text.find(separator, start) - start);
    start += part.size() + 1;
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    parts.emplace_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  char quote = 0;
  for (const char letter : text) {
    if (letter == ',' && depth == 0 && quote == 0) {
      values.emplace_back();
      continue;
    }
    if (letter == quote || (quote == 0 && (letter == '"' || letter == '\'')))
      quote = quote == 0 ? letter : '\0';
    if (quote == 0) depth += static_cast<int>(letter == '[') - static_cast<int>(letter == ']');
    values.back() += letter;
  }
  for (auto& value : values) value = split(value, '\0').front();
  return values;
}

std::string unquoted(const std::string& text) {
  const bool quoted = text.size() > 1 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::vector<std::vector<std::string>> csv_rows(std::string_view text, char separator) {
  std::vector<std::vector<std::string>> rows{{""}};
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    auto& cell = rows.back().back();
    if (letter == '"' && quoted && text.substr(i + 1).starts_with('"')) {
      cell += text[i++];
    } else if (letter == '"' && (quoted || cell.empty())) {
      quoted = !quoted;
    } else if (!quoted && letter == separator) {
      rows.back().emplace_back();
    } else if (!quoted && letter == '\n') {
      if (i + 1 < text.size()) rows.emplace_back(1);
    } else if (quoted || letter != '\r') {
      cell += letter;
    }
  }
  return rows;
}

std::string some_of(const std::vector<std::string>& words, size_t most) {
  if (words.size() <= most) return join(words);
  return join({words.begin(), words.begin() + static_cast<ptrdiff_t>(most)}) + " and " +
         std::to_string(words.size() - most) + " more";
}

std::string suggest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto distance = [&](const std::string& other) {
    return edit_distance(lower_case(word), other);
  };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  if (nearest != candidates.end() && distance(*nearest) <= 1 + word.size() / 4) {
    return "did you mean '" + *nearest + "'?";
  }
  return "the choices are " + join(candidates);
}

std::string shape_text(c10::IntArrayRef sizes) {
  std::vector<std::string> words;
  for (const int64_t size : sizes) words.push_back(std::to_string(size));
  return words.empty() ? "a scalar" : join(words, "×");
}

}  // namespace temper
