#pragma once

#include <functional>
#include <map>
#include <string>

namespace temper::test {

/// Each parser that Temper has of its own, by name, for the fuzzer and for replaying its findings.
/// Whatever the bytes are, it may only return or throw an InputError.
const std::map<std::string, std::function<void(std::string_view bytes)>>& parsers();

}  // namespace temper::test
