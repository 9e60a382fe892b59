#pragma once

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace temper {

/// A fault in what the caller supplied. The programs exit with 2 on it.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws an InputError made of `parts`, which say where, what was found, and the way out.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(std::string(c10::str(parts...)));
}

/// An exception's message without libtorch's stack trace.
inline std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string text = from_torch ? from_torch->what_without_backtrace() : error.what();
  return text.substr(0, text.find("\nException raised from"));
}

inline std::string first_line_of(const std::exception& error) {
  const auto message = message_of(error);
  // TorchScript gives the cause after its traceback.
  const std::string mark = "\nRuntimeError: ";
  const size_t first =
      message.find(mark) == std::string::npos ? 0 : message.rfind(mark) + mark.size();
  return message.substr(first, message.find('\n', first) - first);
}

}  // namespace temper
