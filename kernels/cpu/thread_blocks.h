#pragma once

#include <temper/kernels/bodies/thread_block.h>

#include <array>

namespace temper::kernels::cpu {

template <class Reducer>
struct HostBlock {
  template <class Partial, class Visitor, class... Stored>
  Partial reduce(int64_t count, const Visitor& visitor, Stored*... bases) const {
    return Reducer::template reduce<Partial>(count, visitor, bases...);
  }

  template <class Visitor, class... Stored>
  void map(int64_t count, const Visitor& visitor, Stored*... bases) const {
    reduce<bodies::Nothing>(count, bodies::WithoutPartial<Visitor>{visitor}, bases...);
  }

  template <class Partial, class Make, class Use>
  void exchange(const Make& make, const Use& use) const {
    std::array<Partial, bodies::kThreadsInBlock> all;
    for (int thread = 0; thread < bodies::kThreadsInBlock; ++thread) all[thread] = make(thread);
    for (int thread = 0; thread < bodies::kThreadsInBlock; ++thread) use(thread, all.data());
  }

  template <class Action>
  void once(const Action& action) const {
    action();
  }
};

/// One thread, in groups that the compiler vectorises. Each place in a group has its own partial,
/// since the compiler may not reorder a sum.
struct InVectors {
  template <class Partial, class Visitor, class... Stored>
  static Partial reduce(int64_t count, const Visitor& visitor, Stored*... bases) {
    constexpr int kGroup = sizeof...(Stored) > 0 ? 4 : 1;
    if ((!bases || ...)) throw std::logic_error("only visit_group takes null");  // hoists the tests
    std::array<Partial, kGroup> partials{};
    int64_t first = 0;
    const auto at = [&](int k, auto&... values) { visitor(partials[k], first + k, values...); };
    for (; first + kGroup <= count; first += kGroup) {
      bodies::visit_windows<kGroup>(at, bodies::Window<Stored, kGroup, false>(bases, first)...);
    }
    for (; first < count; ++first) {
      bodies::visit_windows<1>(at, bodies::Window<Stored, 1, false>(bases, first)...);
    }
    for (int k = 1; k < kGroup; ++k) partials[0].merge(partials[k]);
    return partials[0];
  }
};

}  // namespace temper::kernels::cpu
