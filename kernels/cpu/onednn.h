#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace temper::kernels::cpu {

using Layout = dnnl::memory::format_tag;
inline constexpr auto kFloat32 = dnnl::memory::data_type::f32;

inline const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

/// Scratch memory comes from the caller, so that threads can share a primitive.
inline dnnl::primitive_attr with_callers_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

inline dnnl::memory memory_at(const dnnl::memory::desc& layout, void* address) {
  return {layout, cpu_engine(), address};
}

inline void repack(dnnl::memory from, dnnl::memory to) {
  dnnl::stream stream(cpu_engine());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
}

}  // namespace temper::kernels::cpu
