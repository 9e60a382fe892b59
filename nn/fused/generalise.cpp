#include <temper/nn/fused/graph.h>
#include <temper/nn/fused/trace.h>

#include <ATen/ATen.h>

namespace temper::nn::fused {
namespace {

void require_alike(bool alike, const std::string& what) {
  if (!alike) throw Unsupported(what + " changes with the batch, in a way that cannot be followed");
}

bool is_proportional(int64_t of_two, int64_t of_three) { return 3 * of_two == 2 * of_three; }

Trace::Value one_samples_share(const at::Tensor& of_two) {
  const auto share = of_two.narrow(0, 0, of_two.size(0) / 2);
  require_alike(at::cat({share, share}).equal(of_two), "a constant");
  return {share, /*constant=*/true, /*per_sample=*/true};
}

void generalise_value(Trace::Value& two, const Trace::Value& three) {
  const auto [small, large] = std::tie(two.tensor, three.tensor);
  require_alike(two.constant == three.constant && small.dim() == large.dim(), "a tensor");
  if (!two.constant) {
    for (int64_t axis = 0; axis < small.dim(); ++axis) {
      require_alike(small.size(axis) == large.size(axis) ||
                        is_proportional(small.size(axis), large.size(axis)),
                    "a size");
    }
    return;
  }
  if (small.is_set_to(large) || small.equal(large)) return;
  require_alike(small.dim() > 0 && is_proportional(small.size(0), large.size(0)), "a constant");
  auto share = one_samples_share(small);
  require_alike(at::cat({share.tensor, small}).equal(large), "a constant");
  two = std::move(share);
}

void generalise_arguments(Trace::Step& two, const Trace::Step& three) {
  const auto compare = [&](const Trace::Position& position) {
    const auto [small, large] = std::pair(position.of(two.arguments), position.of(three.arguments));
    if (small.isTensor() || c10::str(small) == c10::str(large)) return;
    // A Scalar is arithmetic, and not a size.
    const auto& type = two.op->schema().arguments()[position.argument].type();
    require_alike(small.isInt() && large.isInt() && type->kind() != c10::TypeKind::NumberType &&
                      is_proportional(small.toInt(), large.toInt()),
                  "an argument of " + two.name());
    position.set(two.arguments, small.toInt() / 2);
    two.per_sample.push_back(position);
  };
  for (size_t i = 0; i < two.arguments.size(); ++i) {
    if (!two.arguments[i].isList() || !three.arguments[i].isList()) {
      compare({i, {}});
      continue;
    }
    const size_t length = two.arguments[i].toListRef().size();
    require_alike(length == three.arguments[i].toListRef().size(), "an argument of " + two.name());
    for (size_t element = 0; element < length; ++element) compare({i, element});
  }
}

void generalise_steps_like(std::vector<Trace::Step>& two, const std::vector<Trace::Step>& earlier) {
  for (size_t i = 0; i < two.size(); ++i) {
    for (const auto& size : two[i].per_sample = earlier.at(i).per_sample)
      size.set(two[i].arguments, size.of(two[i].arguments).toInt() / 2);
    generalise_steps_like(two[i].backward, earlier[i].backward);
  }
}

void generalise_steps(std::vector<Trace::Step>& two, const std::vector<Trace::Step>& three) {
  require_alike(two.size() == three.size(), "what the model does");
  for (size_t i = 0; i < two.size(); ++i) {
    require_alike(two[i].op == three[i].op && two[i].operands == three[i].operands &&
                      two[i].results == three[i].results && two[i].with_grad == three[i].with_grad,
                  "what the model does");
    generalise_arguments(two[i], three[i]);
    generalise_steps(two[i].backward, three[i].backward);
  }
}

}  // namespace

void generalise_like(Trace& two, const Trace& earlier) {
  generalise_steps_like(two.steps, earlier.steps);
  for (size_t i = 0; i < two.values.size(); ++i) {
    if (earlier.values.at(i).per_sample) two.values[i] = one_samples_share(two.values[i].tensor);
  }
}

void generalise(Trace& two, const Trace& three) {
  generalise_steps(two.steps, three.steps);
  require_alike(two.values.size() == three.values.size(), "what the model does");
  for (size_t i = 0; i < two.values.size(); ++i) generalise_value(two.values[i], three.values[i]);
}

}  // namespace temper::nn::fused
