#include <temper/core/error.h>
#include <temper/kernels/gpu_level.h>
#include <temper/nn/fused/graph.h>
#include <temper/nn/fused/trace.h>
#include <temper/nn/fused/widening.h>
#include <temper/nn/guard.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/function.h>

#include <set>

namespace temper::nn::fused {
namespace {

using Step = Trace::Step;

thread_local TraceNotes* newest_notes = nullptr;

/// Calls `visit(position, tensor)` for each that is defined.
void for_each_tensor(const std::vector<c10::IValue>& values, const auto& visit) {
  const auto one = [&](const Trace::Position& position, const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) visit(position, value.toTensor());
  };
  for (size_t i = 0; i < values.size(); ++i) {
    one({i, {}}, values[i]);
    if (!values[i].isList()) continue;
    for (size_t k = 0; const auto& element : values[i].toListRef()) one({i, k++}, element);
  }
}

bool has_hooks(const at::Tensor& activation) {
  if (!activation.requires_grad()) return false;
  const auto& node = activation.grad_fn();
  if (!node) return !torch::autograd::impl::hooks(activation).empty();
  return !node->tensor_pre_hooks().empty() || !node->pre_hooks().empty() ||
         !node->post_hooks().empty();
}

/// The argument of this name, or None.
c10::IValue argument_of(const Step& step, const char* name) {
  const auto index = step.op->schema().argumentIndexWithName(name);
  return index ? step.arguments[*index] : c10::IValue();
}

bool is_random(const Step& step) {
  if (!step.op->hasTag(at::Tag::nondeterministic_seeded)) return false;
  return std::ranges::none_of(std::array{"train", "training", "dropout_p", "dropout"},
                              [&](const char* name) {
                                const auto setting = argument_of(step, name);
                                return setting.isScalar() && !setting.toScalar().toBool();
                              });
}

/// Why a call on the images cannot be repeated on others; null if it can.
const char* why_unrepeatable(const Step& step) {
  const auto name = step.name();
  const auto training = argument_of(step, "training");
  if (name.find("batch_norm") != std::string::npos && training.isBool() && training.toBool() &&
      !(BnStateGuard::uses_batch_statistics() && step.arguments[0].toTensor().is_cpu()))
    return "uses the batch's statistics";
  if (name == "aten::resolve_neg")
    return "begins numpy() or tolist(), which hand values of the images to the model's own code";
  if (name.starts_with("aten::as_strided")) return "depends on the layout in memory";
  if (step.op->hasTag(at::Tag::dynamic_output_shape) && name != "aten::index")
    return "gives a size that depends on the images";
  if (std::ranges::any_of(step.arguments,
                          [](const auto& each) { return each.isObject() || each.isPyObject(); }))
    return "takes an object";
  return nullptr;
}

/// Follows which tensors come from the images. Every other tensor is a constant, whose value is
/// taken as it stands, so weights may be computed in any way.
class Tracer {
 public:
  explicit Tracer(const at::Tensor& images) { bind(images, true); }

  void observe(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
    const auto& schema = op.schema();
    // The model's own code may catch exceptions, so the first obstacle is kept until it returns.
    if (!obstacle_.empty() || reads_only_sizes(schema.name())) return op.callBoxed(stack);
    Step step{.op = op,
              .arguments = {stack.end() - std::ssize(schema.arguments()), stack.end()},
              .with_grad = at::GradMode::is_enabled()};
    const auto given = step.arguments;
    bool from_images = false;
    for_each_tensor(given, [&](const auto& /*position*/, const at::Tensor& tensor) {
      from_images = from_images || is_from_images(tensor);
      // An operation in place would hide the hook from `finish`.
      if (is_from_images(tensor) && has_hooks(tensor)) obstacle_ = "a backward hook is registered";
    });
    if (is_random(step)) obstacle_ = step.name() + " is random";
    if (!from_images) {
      // A transposed view follows its weights.
      if (schema.name() != "aten::t") trace_.computes_constants = true;
      return op.callBoxed(stack);
    }
    if (const char* why = why_unrepeatable(step)) obstacle_ = step.name() + " " + why;
    for_each_tensor(given, [&](const Trace::Position& position, const at::Tensor& tensor) {
      step.positions.push_back(position);
      step.operands.push_back(value_of(tensor));
      position.set(step.arguments, at::Tensor());
    });
    op.callBoxed(stack);
    keep(std::move(step), given, {stack.end() - std::ssize(schema.returns()), stack.end()});
  }

  Trace finish(const at::Tensor& logits) {
    if (obstacle_.empty() && !is_from_images(logits))
      obstacle_ = "the logits are not computed from the images by libtorch";
    trace_.logits = value_of(logits);
    if (std::ranges::any_of(tracked_,
                            [](const auto& item) { return has_hooks(item.second.tensor); }))
      obstacle_ = "a backward hook is registered";
    for (const auto& function : std::exchange(functions_, {})) {
      if (obstacle_.empty()) trace_backward(function);
    }
    if (!obstacle_.empty()) throw Unsupported(obstacle_);
    sign(trace_.steps);
    return std::move(trace_);
  }

 private:
  static constexpr int kOutdated = -1;

  void sign(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      auto& hash = trace_.signature;
      hash = c10::get_hash(hash, step.name(), step.with_grad, step.operands, step.results);
      for (const auto& argument : step.arguments) {
        if (argument.isDouble() || argument.isInt() || argument.isBool())
          hash = c10::get_hash(hash, argument.toScalar().toDouble());
        if (argument.isIntList()) hash = c10::get_hash(hash, argument.toIntVector());
      }
      sign(step.backward);
    }
  }

  struct Tracked {
    at::Tensor tensor;  // held, so that its address is not reused
    int value;
    bool with_grad;
  };

  /// A custom autograd function, whose backward is traced at the end.
  struct Function {
    size_t step;
    at::Tensor output;
    std::vector<at::Tensor> inputs = {};
  };

  static bool reads_only_sizes(const std::string& name) {
    static const std::set<std::string_view> others{"aten::_assert_tensor_metadata",
                                                   "aten::is_floating_point", "aten::result_type",
                                                   "aten::size"};
    return name.starts_with("aten::sym_") || others.contains(name);
  }

  static const void* memory_of(const at::Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  }

  bool is_from_images(const at::Tensor& tensor) const {
    return tracked_.contains(memory_of(tensor));
  }

  Tracked* find(const at::Tensor& tensor, const auto& matches) {
    for (auto [item, end] = tracked_.equal_range(memory_of(tensor)); item != end; ++item) {
      if (matches(item->second)) return &item->second;
    }
    return nullptr;
  }

  int bind(const at::Tensor& tensor, bool with_grad) {
    if (!tensor.has_storage()) obstacle_ = "a tensor is not dense";
    if (!obstacle_.empty()) return 0;
    const Tracked fresh{tensor, static_cast<int>(trace_.values.size()), with_grad};
    trace_.values.push_back({at::empty({}, tensor.options()).expand(tensor.sizes())});
    auto* known = find(tensor, [&](const Tracked& each) { return each.tensor.is_same(tensor); });
    if (known) *known = fresh;
    if (!known) tracked_.emplace(memory_of(tensor), fresh);
    return fresh.value;
  }

  int value_of(const at::Tensor& tensor) {
    if (!is_from_images(tensor)) {
      trace_.values.push_back({tensor.detach().resolve_neg(), /*constant=*/true});
      return static_cast<int>(trace_.values.size()) - 1;
    }
    const auto* known =
        find(tensor, [&](const Tracked& each) { return each.tensor.is_same(tensor); });
    if (!known) return value_of_twin(tensor);
    if (known->value == kOutdated) {
      if (obstacle_.empty()) obstacle_ = "it reads a view that was changed in place";
      return 0;
    }
    const bool ends_function = !known->with_grad && at::GradMode::is_enabled() &&
                               tensor.requires_grad() && tensor.grad_fn();
    return ends_function ? end_function(*known) : known->value;
  }

  /// `.data`, or what autograd has saved, which no operation is seen to make.
  int value_of_twin(const at::Tensor& tensor) {
    const auto* twin = find(tensor, [&](const Tracked& each) {
      return each.value != kOutdated && each.tensor.is_set_to(tensor) &&
             each.tensor.dtype() == tensor.dtype();
    });
    if (!twin) {
      if (obstacle_.empty()) obstacle_ = "it reads a view that libtorch did not make";
      return 0;
    }
    steps_->push_back({c10::Dispatcher::singleton().findSchemaOrThrow("aten::detach", ""),
                       {at::Tensor()},
                       {{0, {}}},
                       {twin->value}});
    steps_->back().results = {bind(tensor, false)};
    return steps_->back().results[0];
  }

  /// A tensor that was computed with grad off and yet has a gradient is a custom function's output.
  int end_function(const Tracked& output) {
    Step step{.op = {}, .operands = {output.value}};
    Function function{steps_->size(), output.tensor};
    const auto node = output.tensor.grad_fn();
    if (node->num_inputs() != 1) obstacle_ = "a custom function has several outputs";
    for (const auto& edge : node->next_edges()) {
      const auto input = std::ranges::find_if(tracked_, [&](const auto& item) {
        const auto& tensor = item.second.tensor;
        return tensor.requires_grad() && edge.is_valid() &&
               torch::autograd::impl::gradient_edge(tensor) == edge;
      });
      if (input == tracked_.end()) continue;  // a weight
      const auto tensor = input->second.tensor;
      if (std::ranges::any_of(function.inputs,
                              [&](const auto& each) { return each.is_same(tensor); }))
        continue;
      function.inputs.push_back(tensor);
      step.operands.push_back(value_of(tensor));
    }
    step.results = {bind(function.output, true)};
    function.step = steps_->size();
    functions_.push_back(function);
    steps_->push_back(std::move(step));
    return steps_->back().results[0];
  }

  /// Computes the gradients without autograd's engine, which would leave a Python exception pending
  /// for later calls.
  static std::vector<at::Tensor> input_gradients(const Function& function,
                                                 const at::Tensor& gradient) {
    auto& node = *function.output.grad_fn();
    const auto by_edge = node({gradient});
    std::vector<at::Tensor> totals;
    for (const auto& input : function.inputs) {
      auto& total = totals.emplace_back();
      for (size_t i = 0; i < by_edge.size(); ++i) {
        if (!by_edge[i].defined() ||
            node.next_edge(i) != torch::autograd::impl::gradient_edge(input))
          continue;
        if (by_edge[i].sizes() != input.sizes())
          throw Unsupported("a custom backward gives a gradient of another size");
        const auto part = by_edge[i].to(input.dtype());
        total = total.defined() ? total + part : part;
      }
    }
    return totals;
  }

  void trace_backward(const Function& function) {
    if (function.inputs.empty()) return;
    Step& step = trace_.steps[function.step];
    steps_ = &step.backward;
    const auto gradient = at::ones_like(function.output.detach());
    step.grad_output = bind(gradient, false);
    const at::NoGradGuard as_in_backward;
    const auto gradients = [&] {
      const Interceptor watch([this](const auto& op, auto& stack) { observe(op, stack); });
      return input_gradients(function, gradient);
    }();
    for (const auto& each : gradients)
      step.grad_inputs.push_back(each.defined() ? value_of(each) : -1);
    std::set read(step.grad_inputs.begin(), step.grad_inputs.end());
    for (const Step& inner : step.backward)
      read.insert(inner.operands.begin(), inner.operands.end());
    for (const int value : read) {
      if (value >= 0 && (value < step.grad_output || trace_.values[value].constant))
        step.operands.push_back(value);
    }
  }

  void keep(Step step, const std::vector<c10::IValue>& given,
            const std::vector<c10::IValue>& results) {
    if (!obstacle_.empty()) return;
    const bool all_tensors = std::ranges::all_of(
        results, [](const auto& each) { return each.isTensor() || each.isTensorList(); });
    if (results.empty() || !all_tensors) {
      obstacle_ = step.name() + " hands a value of the images to the model's own code";
      return;
    }
    const bool is_first = results[0].isTensor() && given[0].isTensor() &&
                          results[0].toTensor().is_same(given[0].toTensor());
    if (!step.op->schema().is_mutable()) {
      if (is_first) return;  // as `contiguous` may
    } else if (!is_first || !is_from_images(given[0].toTensor())) {
      obstacle_ = step.name() + " writes into another tensor";
    } else if (!step.with_grad && given[0].toTensor().requires_grad()) {
      obstacle_ = step.name() + " changes a tensor with grad off";
    } else {
      for (auto [alias, end] = tracked_.equal_range(memory_of(given[0].toTensor())); alias != end;
           ++alias)
        alias->second.value = kOutdated;
    }
    for_each_tensor(results, [&](const auto& /*position*/, const at::Tensor& result) {
      step.results.push_back(bind(result, step.with_grad));
    });
    steps_->push_back(std::move(step));
  }

  Trace trace_;
  std::vector<Step>* steps_ = &trace_.steps;
  /// Tracked tensors, keyed by the address of their memory.
  std::unordered_multimap<const void*, Tracked> tracked_;
  std::vector<Function> functions_;
  std::string obstacle_;
};

}  // namespace

c10::IValue Trace::Position::of(const std::vector<c10::IValue>& arguments) const {
  return element ? arguments[argument].toListRef()[*element] : arguments[argument];
}

void Trace::Position::set(std::vector<c10::IValue>& arguments, const c10::IValue& value) const {
  if (!element) {
    arguments[argument] = value;
    return;
  }
  const auto list = arguments[argument].toList().copy();
  list.set(*element, value);
  arguments[argument] = list;
}

TraceNotes* TraceNotes::current() { return newest_notes; }

Trace trace_of(const Classifier& model, const at::Tensor& probe,
               std::optional<at::ScalarType> own_type) {
  const Autocast exact(probe.device(), Precision::fp32);
  const at::AutoGradMode with_grad(true);
  const auto images = probe.detach().clone(at::MemoryFormat::Contiguous).requires_grad_();
  Tracer tracer(images);
  TraceNotes notes;
  at::Tensor logits;
  try {
    const auto restore = c10::make_scope_exit(
        [outer = std::exchange(newest_notes, &notes)] { newest_notes = outer; });
    const Interceptor watch([&](const auto& op, auto& stack) { tracer.observe(op, stack); });
    std::optional<Widening> in_float32;
    if (own_type) in_float32.emplace();
    logits = model(images);
  } catch (const std::exception& error) {
    kernels::rethrow_if_hopeless(probe.device());
    throw Unsupported(
        c10::str("a batch of ", probe.size(0), " fails (", first_line_of(error), ")"));
  }
  if (!notes.obstacle.empty()) throw Unsupported(notes.obstacle);
  auto trace = tracer.finish(logits);
  trace.signature = c10::get_hash(trace.signature, notes.settings, own_type.has_value());
  trace.own_type = own_type;
  return trace;
}

}  // namespace temper::nn::fused
