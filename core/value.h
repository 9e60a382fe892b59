#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <ostream>
#include <ranges>
#include <string>
#include <variant>
#include <vector>

namespace temper {

/// An option's value, whether a recipe, a flag, a Python keyword or C++ has given it. A flag gives
/// text, which is read as the type that its option needs.
struct Value {
  using List = std::vector<Value>;

  Value() = default;
  Value(bool value) : content(value) {}
  Value(std::integral auto value) : content(static_cast<int64_t>(value)) {}
  Value(double value) : content(value) {}
  Value(std::string text) : content(std::move(text)) {}
  Value(const char* text) : content(std::string(text)) {}
  Value(List items) : content(std::move(items)) {}

  static Value list_of(const std::ranges::range auto& items) {
    return List(std::ranges::begin(items), std::ranges::end(items));
  }

  /// A pointer to the value, or null if the value has another type.
  template <class Type>
  const Type* as() const {
    return std::get_if<Type>(&content);
  }

  /// The value as it is typed after a flag, with commas between the members of a list.
  std::string text() const;
  /// The value as it is written in a recipe.
  std::string toml() const;

  bool operator==(const Value& other) const;

  std::variant<bool, int64_t, double, std::string, List> content;
};

inline std::ostream& operator<<(std::ostream& stream, const Value& value) {
  return stream << value.toml();
}

/// Values by the names of their options.
using Options = std::map<std::string, Value>;

/// Reads settings such as "optimizer.lr=0.05". If a key comes twice, the later value counts.
Options options_of(const std::vector<std::string>& settings);

/// Each value's `text()`.
std::map<std::string, std::string> texts_of(const Options& options);

}  // namespace temper
