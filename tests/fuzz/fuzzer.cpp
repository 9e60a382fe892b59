// libFuzzer's entry, for the parser that TEMPER_PARSER names.
#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/tests/support/parsers.h>

#include <c10/util/env.h>
#include <nlohmann/json.hpp>

#include <random>

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t count) {
  static const auto& parse =
      temper::test::parsers().at(c10::utils::get_env("TEMPER_PARSER").value());
  temper::set_notice_handler([](const std::string& /*text*/) {});
  try {
    parse({bytes, count});
  } catch (const temper::InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is right
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t count, size_t most);

/// Changed bytes seldom leave JSON whole, so one of its values is replaced or removed instead.
extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t count, size_t most, unsigned seed) {
  using Json = nlohmann::json;
  std::minstd_rand random(seed);
  auto whole = Json::parse(bytes, bytes + count, nullptr, /*allow_exceptions=*/false);
  if (!whole.is_object() || random() % 8 == 0) return LLVMFuzzerMutate(bytes, count, most);

  std::vector values{&whole};
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i]->is_structured()) continue;
    for (auto& member : *values[i]) values.push_back(&member);
  }
  static const auto extremes = Json::parse(
      R"([0, -1, 1, 2, 1000000, 9223372036854775807, -9223372036854775808, 1e300, null, true, "", [], {}])");
  Json& chosen = *values[random() % values.size()];
  if (chosen.is_structured() && !chosen.empty() && random() % 2 == 0) {
    chosen.erase(std::next(chosen.begin(), static_cast<ptrdiff_t>(random() % chosen.size())));
  } else {
    chosen = random() % 2 == 0 ? extremes[random() % extremes.size()]
                               : *values[random() % values.size()];
  }
  return whole.dump().copy(bytes, most);
}
