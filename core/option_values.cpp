// The one reader of options, and the way back from a field to its value.
#include <temper/core/error.h>
#include <temper/core/options.h>
#include <temper/core/text.h>

#include <c10/util/overloaded.h>

#include <charconv>
#include <cmath>

namespace temper {
namespace {

struct ValueReader {
  const Value& whole;
  const std::string& label;

  [[noreturn]] void reject(const std::string& wanted) const {
    refuse("'", label, "' is ", whole.toml(), ", but needs ", wanted);
  }

  static std::optional<double> number_in(const Value& from) {
    if (const auto* number = from.as<double>()) return *number;
    if (from.as<Value::List>()) return std::nullopt;
    auto text = from.text();
    std::erase(text, '_');
    const bool in_percent = text.ends_with('%');
    const auto number = parse_number(text.substr(0, text.size() - (in_percent ? 1 : 0)));
    return number && in_percent ? *number / 100 : number;
  }

  /// A lone value is a list of one.
  static Value::List items_in(const Value& from) {
    if (const auto* items = from.as<Value::List>()) return *items;
    const auto* text = from.as<std::string>();
    if (!text) return {from};
    const bool bracketed = text->starts_with('[') && text->ends_with(']');
    const auto inside = bracketed ? text->substr(1, text->size() - 2) : *text;
    Value::List items;
    for (const auto& word : split_list(inside)) {
      if (!inside.empty()) items.emplace_back(unquoted(word));
    }
    return items;
  }

  static void read(const Value& from, Value& to) { to = from; }

  void read(const Value& from, bool& to) const {
    if (from.text() != "true" && from.text() != "false") reject("true or false");
    to = from.text() == "true";
  }

  void read(const Value& from, double& to) const {
    const auto number = number_in(from);
    if (!number) reject("a number, or a fraction such as \"8/255\"");
    to = *number;
  }

  void read(const Value& from, int64_t& to) const {
    // A double could not hold every seed.
    const auto text = from.text();
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), to);
    if (error == std::errc{} && end == text.data() + text.size() && !from.as<Value::List>()) return;
    const double number = number_in(from).value_or(0.5);
    if (number != std::floor(number) || std::abs(number) > 0x1p53) reject("a whole number");
    to = static_cast<int64_t>(number);
  }

  void read(const Value& from, std::string& to) const {
    if (!from.as<std::string>()) reject("text in quotes");
    to = from.text();
  }

  void read(const Value& from, EpochRange& to) const {
    auto ends = items_in(from);
    if (const auto words = split(from.text(), '-'); ends.size() == 1)
      ends.assign(words.begin(), words.end());
    if (ends.size() != 2) reject("a list of [first, last] pairs, as in [[1, 10]]");
    read(ends[0], to[0]);
    read(ends[1], to[1]);
  }

  template <class Type>
  void read(const Value& from, std::optional<Type>& to) const {
    read(from, to.emplace());
  }

  template <class Type>
  void read(const Value& from, std::vector<Type>& to) const {
    to.clear();
    for (const Value& item : items_in(from)) read(item, to.emplace_back());
  }

  void choose(const Choice& choice) const {
    if (!whole.as<std::string>()) reject("one of " + join(choice.names));
    const auto found = std::ranges::find(choice.names, plain_name(whole.text()), plain_name);
    if (found == choice.names.end())
      refuse("'", label, "' cannot be ", whole.toml(), "; ", suggest(whole.text(), choice.names));
    choice.set(found - choice.names.begin());
  }
};

template <class Type>
Value value_of(const Type& held) {
  if constexpr (std::convertible_to<Type, Value>) {
    return held;
  } else {
    Value::List items;
    for (const auto& item : held) items.push_back(value_of(item));
    return items;
  }
}

}  // namespace

std::optional<Value> Field::value() const {
  using Held = std::optional<Value>;
  return std::visit(
      c10::overloaded([](const Choice& choice) -> Held { return choice.names[choice.get()]; },
                      []<class Type>(std::optional<Type>* held) -> Held {
                        return *held ? Held(**held) : std::nullopt;
                      },
                      [](auto* held) -> Held { return value_of(*held); }),
      target);
}

void Field::assign(const Value& value, const std::string& label) const {
  const ValueReader reader{value, label};
  std::visit(c10::overloaded([&](const Choice& choice) { reader.choose(choice); },
                             [&](auto* held) { reader.read(value, *held); }),
             target);
  check(label);
}

Options Fields::values() const {
  Options all;
  for (const Field& field : list_) {
    if (const auto value = field.value()) all[field.name] = *value;
  }
  return all;
}

void Fields::assign(const Options& options, const std::string& owner) const {
  std::vector<std::string> names;
  for (const Field& field : list_) {
    if (!field.is_internal) names.push_back(field.name);
  }
  for (const auto& [name, value] : options) {
    const auto field = std::ranges::find(list_, name, &Field::name);
    if (field == list_.end()) {
      refuse(owner, " has no option '", name, "'",
             names.empty() ? "" : "; " + suggest(name, names));
    }
    field->assign(value, c10::str(owner, ".", name));
  }
}

}  // namespace temper
