#include <temper/tests/support/files.h>
#include <temper/tests/support/parsers.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("the fuzzer's seeds are read, and its findings are read or refused") {
  const Notices notices;
  for (const auto& parser : parsers()) {
    for (const auto& entry :
         std::filesystem::directory_iterator(source("tests/fuzz/inputs") / parser.first)) {
      const auto& file = entry.path();
      CAPTURE(file);
      std::string verdict;
      CHECK_NOTHROW(verdict = refusal([&] { parser.second(io::read_file(file)); }));
      if (file.filename().string().starts_with("seed")) CHECK(verdict == "accepted");
    }
  }
}

}  // namespace temper::test
