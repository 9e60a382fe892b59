#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace temper {

/// Epochs from the first to the last, both included, counted from 1.
using EpochRange = std::array<int64_t, 2>;

/// An enumerator, seen as its position among `names`.
struct Choice {
  std::vector<std::string> names;
  std::function<size_t()> get;
  std::function<void(size_t)> set;

  /// Refuses a name that is not among `names`, calling the field `label`.
  void choose(const std::string& name, const std::string& label) const;
};

/// Options by name, each as a flag would give it.
using OptionTexts = std::map<std::string, std::string>;

/// One member of an options struct: its name, where it lives, and what it may hold.
struct Field {
  using Target = std::variant<bool*, int64_t*, double*, std::string*, std::optional<bool>*,
                              std::optional<int64_t>*, std::optional<double>*,
                              std::vector<int64_t>*, std::vector<double>*, std::vector<EpochRange>*,
                              Choice, std::vector<std::string>*>;

  std::string name;
  Target target;
  std::string help;
  double lowest = -std::numeric_limits<double>::infinity();
  double highest = std::numeric_limits<double>::infinity();
  bool lowest_allowed = true;

  Field& at_least(double bound);
  Field& above(double bound);
  Field& at_most(double bound);

  /// Refuses a value outside the bounds, calling the field `label`.
  void check(const std::string& label) const;

  /// Its value, with commas between a list's members; nothing if it is not set.
  std::optional<std::string> text() const;
  /// Sets it from such a text, and checks it.
  void parse(const std::string& text, const std::string& label) const;
};

/// What an options struct's `visit(Fields&)` lists its members to. Parsing, validation and help
/// all follow from that one list.
class Fields {
 public:
  template <class Value>
  Field& operator()(std::string name, Value& value, std::string help) {
    return list_.emplace_back(Field{std::move(name), &value, std::move(help)});
  }

  /// `names` are in the enumerators' order.
  template <class Enum>
    requires std::is_enum_v<Enum>
  Field& operator()(std::string name, Enum& value, std::vector<std::string> names,
                    std::string help) {
    Choice choice{std::move(names), [&value] { return static_cast<size_t>(value); },
                  [&value](size_t index) { value = static_cast<Enum>(index); }};
    return list_.emplace_back(Field{std::move(name), std::move(choice), std::move(help)});
  }

  void append(const Fields& more) {
    list_.insert(list_.end(), more.list_.begin(), more.list_.end());
  }

  /// Returns false if no field of that name holds this type.
  template <class Value>
  bool set(const std::string& name, const Value& value) const {
    for (const Field& field : list_) {
      if (field.name != name) continue;
      const auto* plain = std::get_if<Value*>(&field.target);
      const auto* optional = std::get_if<std::optional<Value>*>(&field.target);
      if (plain) **plain = value;
      if (optional) **optional = value;
      return plain || optional;
    }
    return false;
  }

  bool contains(const std::string& name) const {
    return std::ranges::find(list_, name, &Field::name) != list_.end();
  }

  /// Null if there is none of that name.
  Field* find(const std::string& name) {
    const auto found = std::ranges::find(list_, name, &Field::name);
    return found == list_.end() ? nullptr : &*found;
  }

  OptionTexts texts() const;
  /// Refuses an unknown name or a wrong value, with `owner` before the name.
  void parse(const OptionTexts& texts, const std::string& owner) const;

  const std::vector<Field>& list() const { return list_; }

 private:
  std::vector<Field> list_;
};

/// For a component that has nothing to set.
struct NoOptions {
  void visit(Fields& /*field*/) {}
};

/// Returns `options` if every field is within its bounds.
template <class Options>
Options checked(Options options) {
  Fields fields;
  options.visit(fields);
  for (const Field& field : fields.list()) field.check(field.name);
  return options;
}

/// A text that differs whenever any field of `options` does.
template <class Options>
std::string key_of(Options options) {
  Fields fields;
  options.visit(fields);
  std::string key;
  for (const auto& [name, value] : fields.texts()) key.append(name).append("=" + value + "\n");
  return key;
}

}  // namespace temper
