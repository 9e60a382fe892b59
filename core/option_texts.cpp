// Options as plain text, for flags, listings and the metadata of weights.
#include <temper/core/error.h>
#include <temper/core/options.h>
#include <temper/core/text.h>

#include <c10/util/overloaded.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace temper {
namespace {

std::string word_for(bool value) { return value ? "true" : "false"; }
std::string word_for(int64_t value) { return std::to_string(value); }
std::string word_for(double value) { return number_text(value); }
std::string word_for(const std::string& value) { return value; }
std::string word_for(const EpochRange& range) { return c10::str(range[0], "-", range[1]); }
template <class Value>
std::string word_for(const std::vector<Value>& values) {
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const auto& value : values) words.push_back(word_for(value));
  return join(words, ",");
}

struct WordReader {
  const std::string& whole;
  const std::string& label;

  void demand(bool holds, const char* wanted) const {
    if (!holds) refuse("'", label, "' is '", whole, "', but needs ", wanted);
  }

  void read(const std::string& word, bool& to) const {
    demand(word == "true" || word == "false", "true or false");
    to = word == "true";
  }
  void read(const std::string& word, double& to) const {
    demand(parse_number(word).has_value(), "a number");
    to = parse_number(word).value();
  }
  void read(const std::string& word, int64_t& to) const {
    const double number = parse_number(word).value_or(0.5);
    demand(number == std::floor(number) && std::abs(number) <= 0x1p53, "a whole number");
    to = static_cast<int64_t>(number);
  }
  static void read(const std::string& word, std::string& to) { to = word; }
  void read(const std::string& word, EpochRange& to) const {
    read(word.substr(0, word.find('-')), to[0]);
    read(word.substr(word.find('-') + 1), to[1]);
  }
  template <class Value>
  void read(const std::string& word, std::optional<Value>& to) const {
    read(word, to.emplace());
  }
  template <class Value>
  void read(const std::string& list, std::vector<Value>& to) const {
    const bool bracketed = list.starts_with('[') && list.ends_with(']');
    std::istringstream words(bracketed ? list.substr(1, list.size() - 2) : list);
    to.clear();
    for (std::string word; std::getline(words, word, ',');) read(word, to.emplace_back());
  }
};

}  // namespace

void Choice::choose(const std::string& name, const std::string& label) const {
  const auto found = std::ranges::find(names, plain_name(name), plain_name);
  if (found == names.end())
    refuse("'", label, "' cannot be \"", name, "\"; ", suggest(name, names));
  set(found - names.begin());
}

std::optional<std::string> Field::text() const {
  using Text = std::optional<std::string>;
  return std::visit(
      c10::overloaded([](const Choice& choice) -> Text { return choice.names[choice.get()]; },
                      []<class Value>(std::optional<Value>* value) -> Text {
                        return *value ? Text(word_for(**value)) : std::nullopt;
                      },
                      [](auto* value) -> Text { return word_for(*value); }),
      target);
}

void Field::parse(const std::string& text, const std::string& label) const {
  std::visit(c10::overloaded([&](const Choice& choice) { choice.choose(text, label); },
                             [&](auto* value) { WordReader{text, label}.read(text, *value); }),
             target);
  check(label);
}

OptionTexts Fields::texts() const {
  OptionTexts all;
  for (const Field& field : list_) {
    if (const auto text = field.text()) all[field.name] = *text;
  }
  return all;
}

void Fields::parse(const OptionTexts& texts, const std::string& owner) const {
  std::vector<std::string> names;
  std::ranges::transform(list_, std::back_inserter(names), &Field::name);
  for (const auto& [name, text] : texts) {
    const auto field = std::ranges::find(list_, name, &Field::name);
    if (field == list_.end()) {
      refuse(owner, " has no option '", name, "'",
             names.empty() ? "" : "; " + suggest(name, names));
    }
    field->parse(text, c10::str(owner, ".", name));
  }
}

}  // namespace temper
