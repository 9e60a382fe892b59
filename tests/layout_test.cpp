#include <temper/tests/support/files.h>
#include <temper/tests/support/testing.h>

#include <regex>

namespace temper::test {
namespace {

std::vector<std::string> matches(const std::string& text, const std::string& pattern) {
  const std::regex wanted(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), wanted, 1), {}};
}

}  // namespace

TEST_CASE("each folder uses only those before it, and only two know of CUDA") {
  const auto listed = matches(io::read_file(source("CMakeLists.txt")), "TEMPER_LAYERS ([^)]*)\\)");
  const auto layers = matches(listed.at(0), "(\\w+)");
  REQUIRE(layers.size() > 5);
  for (auto layer = layers.begin(); layer != layers.end(); ++layer) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(source(*layer))) {
      if (!file.is_regular_file()) continue;
      const auto text = io::read_file(file);
      for (const auto& used : matches(text, "#include <temper/(\\w+)/")) {
        CAPTURE(file.path(), used);
        CHECK(std::find(layers.begin(), layer + 1, used) <= layer);
      }
      if (*layer == "train" || *layer == "eval") {
        CAPTURE(file.path());
        CHECK(matches(text, "(<toml|<iostream>|json|[\" ]--[a-z])").empty());
      }
      if (*layer == "kernels" || *layer == "dist") continue;
      CAPTURE(file.path());
      CHECK(matches(text, "(#if.*CUDA)").empty());
    }
  }
}

}  // namespace temper::test
