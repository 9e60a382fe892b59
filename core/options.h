#pragma once

#include <temper/core/value.h>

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
};

/// One member of an options struct: its name, where it lives, and what it may hold.
struct Field {
  using Target = std::variant<bool*, int64_t*, double*, std::string*, std::optional<bool>*,
                              std::optional<int64_t>*, std::optional<double>*,
                              std::vector<int64_t>*, std::vector<double>*, std::vector<EpochRange>*,
                              Choice, std::vector<std::string>*, Value*>;

  std::string name;
  Target target;
  std::string help;
  double lowest = -std::numeric_limits<double>::infinity();
  double highest = std::numeric_limits<double>::infinity();
  bool lowest_allowed = true;
  /// Only Temper sets an internal option, to record what a stored run was made with. Listings leave
  /// it out.
  bool is_internal = false;

  Field& at_least(double bound);
  Field& above(double bound);
  Field& at_most(double bound);

  /// Refuses a value outside the bounds, calling the field `label`.
  void check(const std::string& label) const;

  /// Nothing if it is not set.
  std::optional<Value> value() const;
  /// Refuses a value of the wrong type or outside the bounds, calling the field `label`.
  void assign(const Value& value, const std::string& label) const;
};

/// What an options struct's `visit(Fields&)` lists its members to. Parsing, validation and help
/// all follow from that one list.
class Fields {
 public:
  template <class Type>
  Field& operator()(std::string name, Type& value, std::string help) {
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

  void append(const Fields& more, const std::string& prefix = {}) {
    for (const Field& field : more.list_) list_.emplace_back(field).name.insert(0, prefix);
  }

  /// Returns false if no field of that name holds this type.
  template <class Type>
  bool set(const std::string& name, const Type& value) const {
    for (const Field& field : list_) {
      if (field.name != name) continue;
      const auto* plain = std::get_if<Type*>(&field.target);
      const auto* optional = std::get_if<std::optional<Type>*>(&field.target);
      if (plain) **plain = value;
      if (optional) **optional = value;
      return plain || optional;
    }
    return false;
  }

  bool contains(const std::string& name) const {
    return std::ranges::find(list_, name, &Field::name) != list_.end();
  }

  /// The values of the fields that are set.
  Options values() const;
  /// Refuses an unknown name or a wrong value, with `owner` before the name.
  void assign(const Options& options, const std::string& owner) const;

  const std::vector<Field>& list() const { return list_; }

 private:
  std::vector<Field> list_;
};

/// The options of a component that has nothing to set.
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
  for (const auto& [name, value] : texts_of(fields.values()))
    key.append(name).append("=" + value + "\n");
  return key;
}

}  // namespace temper
