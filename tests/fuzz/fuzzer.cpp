// libFuzzer's entry, for the parser that TEMPER_PARSER names.
#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/tests/support/parsers.h>

#include <c10/util/env.h>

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
