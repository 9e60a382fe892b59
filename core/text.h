#pragma once

#include <c10/util/ArrayRef.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace temper {

/// Splits `text` at commas, but a comma inside brackets or quotes belongs to its value.
std::vector<std::string> split_list(std::string_view text);

/// The text without the quotes around it, if it has any.
std::string unquoted(const std::string& text);

/// Reads "0.03", "8/255" or "8 / 255". Anything else, or a result that is not finite, gives
/// nothing.
std::optional<double> parse_number(std::string_view text);

/// The shortest exact decimal, or pixel levels such as "8/255" and "0.25/255" where that is
/// shorter.
std::string number_text(double value);

std::string lower_case(std::string_view text);

/// The name in lower case and with dashes for underscores, which is how names are compared.
std::string plain_name(std::string_view name);

std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");

/// The parts between separators, empty ones included, without the spaces around them.
std::vector<std::string> split(std::string_view text, char separator = ',');

/// The cells of each row of a CSV file, without their quotes. Blank lines give a row with one cell.
std::vector<std::vector<std::string>> csv_rows(std::string_view text, char separator = ',');

/// The first `most` of the words, and how many more there are.
std::string some_of(const std::vector<std::string>& words, size_t most = 5);

/// "did you mean 'x'?" if a candidate is close to `word`, and otherwise the list of candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

/// Sizes as in "10×640".
std::string shape_text(c10::IntArrayRef sizes);

}  // namespace temper
