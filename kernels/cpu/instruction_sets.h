#pragma once

#include <functional>

namespace temper::kernels::cpu {

/// For tests: calls `action` with the name of each instruction set that the tuned back end can use
/// on this machine, while the whole process uses that one.
void with_each_instruction_set(const std::function<void(const char*)>& action);

}  // namespace temper::kernels::cpu
