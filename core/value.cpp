#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/core/value.h>

#include <c10/util/overloaded.h>

namespace temper {
namespace {

std::string in_quotes(const std::string& text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == 127) {
      const char* digits = "0123456789ABCDEF";
      result += {'\\', 'u', '0', '0', digits[letter / 16], digits[letter % 16]};
      continue;
    }
    if (letter == '"' || letter == '\\') result += '\\';
    result += static_cast<char>(letter);
  }
  return result + "\"";
}

}  // namespace

std::string Value::text() const {
  return std::visit(
      c10::overloaded([](bool value) { return std::string(value ? "true" : "false"); },
                      [](int64_t value) { return std::to_string(value); },
                      [](double value) { return number_text(value); },
                      [](const std::string& text) { return text; },
                      [](const List& items) {
                        std::vector<std::string> words;
                        words.reserve(items.size());
                        for (const Value& item : items)
                          words.push_back(item.as<List>() ? item.toml() : item.text());
                        return join(words, ",");
                      }),
      content);
}

std::string Value::toml() const {
  if (const auto* items = as<List>()) {
    std::vector<std::string> words;
    std::ranges::transform(*items, std::back_inserter(words), &Value::toml);
    return "[" + join(words) + "]";
  }
  const auto plain = text();
  return as<std::string>() || plain.find('/') != std::string::npos ? in_quotes(plain) : plain;
}

bool Value::operator==(const Value& other) const { return content == other.content; }

Options options_of(const std::vector<std::string>& settings) {
  Options options;
  for (const auto& setting : settings) {
    const auto equals = setting.find('=');
    if (equals == std::string::npos)
      refuse("--set ", setting, ": write KEY=VALUE, as in optimizer.lr=0.05");
    auto key = setting.substr(0, equals);
    std::erase(key, ' ');
    options[key] = unquoted(
        setting.substr(std::min(setting.find_first_not_of(' ', equals + 1), setting.size())));
  }
  return options;
}

std::map<std::string, std::string> texts_of(const Options& options) {
  std::map<std::string, std::string> texts;
  for (const auto& [name, value] : options) texts[name] = value.text();
  return texts;
}

}  // namespace temper
