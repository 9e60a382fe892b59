#include <temper/core/error.h>
#include <temper/io/pytorch/exported_graph.h>
#include <temper/io/pytorch/operations.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>

#include <span>

namespace temper::io {
namespace {

constexpr const char* kGradBlock = "torch.ops.higher_order.wrap_with_set_grad_enabled";
constexpr const char* kAutocastBlock = "torch.ops.higher_order.wrap_with_autocast";

[[noreturn]] void refuse_train_mode() {
  refuse(
      "its graph changes its own state on each call, so its output depends on the batch; call "
      "model.eval() before torch.export.export");
}

/// Python lets a number stand for a tensor, a float or a list of equal numbers.
c10::IValue fitted(c10::IValue value, const c10::Argument& formal) {
  auto type = formal.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (value.isList() && type->kind() == c10::ListType::Kind) {
    c10::impl::GenericList list(type->containedType(0));
    const c10::Argument member("", type->containedType(0));
    for (const c10::IValue& item : value.toListRef()) list.push_back(fitted(item, member));
    return list;
  }
  if (!value.isScalar()) return value;
  if (type->kind() == c10::TensorType::Kind)
    return at::native::wrapped_scalar_tensor(value.toScalar());
  if (type->kind() == c10::FloatType::Kind) return value.toScalar().toDouble();
  if (type->kind() == c10::BoolType::Kind) return value.toScalar().toBool();
  if (type->kind() == c10::ListType::Kind)
    return std::vector<int64_t>(formal.N().value_or(1), value.toInt());
  return value;
}

/// BatchNorm's schema does not say that it writes to its running statistics.
bool writes_statistics(const std::map<std::string, const Json*>& given) {
  const auto is = [&](const char* name, const char* kind) {
    return given.contains(name) && given.at(name)->contains(kind);
  };
  return is("running_mean", "as_tensor") &&
         std::ranges::any_of(std::array{"training", "use_input_stats"}, [&](const char* flag) {
           return is(flag, "as_bool") && given.at(flag)->at("as_bool") == true;
         });
}

}  // namespace

std::pair<std::string, const Json&> unwrapped(const Json& choice) {
  TORCH_CHECK(choice.is_object() && choice.size() == 1, "an argument has no type");
  return {choice.begin().key(), choice.begin().value()};
}

at::ScalarType exported_type(int64_t number) {
  static const std::map<int64_t, at::ScalarType> types{
      {1, at::kByte},           {2, at::kChar},           {3, at::kShort}, {4, at::kInt},
      {5, at::kLong},           {6, at::kHalf},           {7, at::kFloat}, {8, at::kDouble},
      {10, at::kComplexFloat},  {11, at::kComplexDouble}, {12, at::kBool}, {13, at::kBFloat16},
      {29, at::kFloat8_e4m3fn}, {30, at::kFloat8_e5m2}};
  if (!types.contains(number)) refuse("it uses a type of tensor that Temper does not read");
  return types.at(number);
}

ExportedGraph::ExportedGraph(const Json& graph, const std::string& input, const Tensors& weights,
                             const ExportedPlacement& placement, bool for_training)
    : placement_(placement), start_(1), for_training_(for_training) {
  define(input, true);
  for (const auto& [name, weight] : weights) {
    define(name, false);
    start_.emplace_back(weight);
  }
  add_steps(graph);
  const auto& outputs = graph.at("outputs");
  output_ = names_.at(outputs.at(outputs.size() - 1).at("as_tensor").at("name"));
  for (size_t slot = start_.size(); slot < slots_.size(); ++slot) {
    if (slot != output_) steps_.at(slots_[slot].last_reader).released.push_back(slot);
  }
}

void ExportedGraph::add_steps(const Json& graph) {
  for (const auto& node : graph.at("nodes")) {
    const std::string target = node.at("target");
    if (target == kGradBlock || target == kAutocastBlock) {
      add_block(node);
    } else if (!is_assertion(target)) {
      add_step(node);
    }
  }
}

void ExportedGraph::add_block(const Json& node) {
  // The block's settings come first, then its graph, and then that graph's inputs.
  const bool sets_grad = node.at("target") == kGradBlock;
  const size_t settings = sets_grad ? 1 : 4;
  const auto argument = [&](size_t i) -> const Json& { return node.at("inputs").at(i).at("arg"); };
  const auto& graph = argument(settings).at("as_graph").at("graph");
  const auto name_of = [](const Json& value) -> std::string {
    const auto& inner = unwrapped(value).second;
    return inner.value("name", inner.value("as_name", ""));
  };
  auto outer = names_;
  for (size_t i = settings + 1; const auto& input : graph.at("inputs"))
    names_[name_of(input)] = outer.at(name_of(argument(i++)));
  const size_t first = steps_.size();
  add_steps(graph);
  for (size_t i = 0; const auto& output : graph.at("outputs"))
    outer[name_of(node.at("outputs").at(i++))] = names_.at(name_of(output));
  names_ = outer;

  const bool is_on = argument(sets_grad ? 0 : 2).at("as_bool");
  const bool in_fp16 = !sets_grad && argument(1).contains("as_scalar_type") &&
                       exported_type(argument(1)["as_scalar_type"]) == at::kHalf;
  const auto precision = !is_on    ? nn::Precision::fp32
                         : in_fp16 ? nn::Precision::fp16
                                   : nn::Precision::bf16;
  for (Step& step : std::span(steps_).subspan(first)) {
    step.call = [=, call = step.call, device = placement_.options.device()](Frame& stack) {
      const at::AutoGradMode grad(sets_grad ? is_on : at::GradMode::is_enabled());
      const nn::Autocast cast(device, sets_grad ? nn::current_precision(device) : precision);
      call(stack);
    };
  }
}

size_t ExportedGraph::define(const std::string& name, bool from_images) {
  slots_.push_back({from_images, steps_.size()});
  return names_[name] = slots_.size() - 1;
}

ExportedGraph::Operand ExportedGraph::reader(const std::string& name, bool& from_images) {
  const size_t slot = names_.at(name);
  slots_[slot].last_reader = steps_.size();
  from_images = from_images || slots_[slot].from_images;
  return [slot](const Frame& frame) { return frame[slot]; };
}

c10::IValue ExportedGraph::constant(const std::string& kind, const Json& value) const {
  if (kind == "as_none") return {};
  if (kind == "as_int") return value.get<int64_t>();
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string") return value.get<std::string>();
  // JSON has no infinity.
  if (kind == "as_float")
    return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
  if (kind == "as_device") return placement_.options.device();
  if (kind == "as_layout") return at::kStrided;
  if (kind == "as_memory_format") {
    return value == 1   ? at::MemoryFormat::Contiguous
           : value == 2 ? at::MemoryFormat::ChannelsLast
           : value == 3 ? at::MemoryFormat::ChannelsLast3d
                        : at::MemoryFormat::Preserve;
  }
  if (kind == "as_scalar_type") return placement_.placed(exported_type(value));
  refuse("its graph has an argument of the kind '", kind, "', which Temper does not read");
}

ExportedGraph::Operand ExportedGraph::operand(const Json& argument, bool& from_images) {
  const auto [kind, value] = unwrapped(argument);
  if (kind == "as_tensor") return reader(value.at("name"), from_images);
  if (kind == "as_name") return reader(value, from_images);
  if (value.is_object() && kind != "as_device") {
    TORCH_CHECK(!unwrapped(value).second.is_object() || value.contains("as_tensor"),
                "an argument is nested too deeply");
    return operand(value, from_images);
  }
  if (!value.is_array())
    return [known = constant(kind, value)](const Frame& /*frame*/) { return known; };

  std::vector<Operand> members;
  for (const auto& member : value) {
    TORCH_CHECK(!member.is_array(), "a list holds lists");
    members.push_back(operand(Json{{kind.substr(0, kind.size() - 1), member}}, from_images));
  }
  return [members](const Frame& frame) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (const auto& member : members) list.push_back(member(frame));
    return c10::IValue(list);
  };
}

void ExportedGraph::call_operation(Step& step, const Json& node) {
  const auto op = harmless_operation(node.at("target"));
  std::map<std::string, const Json*> given;
  for (const auto& input : node.at("inputs")) given[input.at("name")] = &input.at("arg");
  updates_statistics_ = updates_statistics_ || writes_statistics(given);
  if (updates_statistics_ && !for_training_) refuse_train_mode();

  const auto& name = op.schema().name();
  std::vector<size_t> written;
  for (const auto& formal : op.schema().arguments()) {
    if (formal.alias_info() && formal.alias_info()->isWrite())
      written.push_back(step.operands.size());
    bool from_images = false;
    const Operand read =
        given.contains(formal.name())
            ? operand(*given[formal.name()], from_images)
            : [usual = formal.default_value().value()](const Frame& /*frame*/) { return usual; };
    if (step.operands.empty()) {
      step.shapes_batch = name == "aten::expand" ||
                          (from_images && (name == "aten::view" || name == "aten::reshape"));
    }
    step.operands.emplace_back(
        [read, &formal](const Frame& frame) { return fitted(read(frame), formal); });
  }
  writes_in_place_ = writes_in_place_ || !written.empty();
  step.call = [op, written, may_count = for_training_ && name == "aten::add_",
               weights = written.empty() ? Frame()
                                         : Frame(start_.begin() + 1, start_.end())](Frame& stack) {
    for (const size_t index : written) {
      if (may_count && stack[index].toTensor().scalar_type() == at::kLong) continue;
      for (const auto& weight : weights) {
        if (stack[index].toTensor().is_alias_of(weight.toTensor())) refuse_train_mode();
      }
    }
    op.callBoxed(stack);
  };
}

void ExportedGraph::add_step(const Json& node) {
  Step step;
  bool from_images = false;
  if (const auto arithmetic = size_arithmetic(node.at("target"))) {
    step.call = [arithmetic](Frame& stack) { stack = {arithmetic(stack)}; };
    for (const auto& input : node.at("inputs"))
      step.operands.push_back(operand(input.at("arg"), from_images));
  } else {
    call_operation(step, node);
    for (const auto& input : node.at("inputs")) operand(input.at("arg"), from_images);
    from_images = from_images || step.shapes_batch;
  }
  for (const auto& output : node.at("outputs")) {
    const auto [kind, value] = unwrapped(output);
    for (const auto& member : value.is_array() ? value : Json::array({value})) {
      const auto name = member.is_object() ? member.value("name", member.value("as_name", "")) : "";
      step.results.push_back(define(name, from_images));
    }
  }
  steps_.push_back(std::move(step));
}

at::Tensor ExportedGraph::run(const at::Tensor& images, int64_t exported_batch) const {
  Frame frame = start_;
  frame.resize(slots_.size());
  frame[0] = writes_in_place_ ? images.clone() : images;
  for (const Step& step : steps_) {
    Frame stack;
    for (const auto& read : step.operands) stack.push_back(read(frame));
    if (exported_batch > 0 && step.shapes_batch && stack[1].isIntList()) {
      auto sizes = stack[1].toIntVector();
      if (!sizes.empty() && sizes[0] > 0 && sizes[0] % exported_batch == 0)
        sizes[0] = sizes[0] / exported_batch * images.size(0);
      stack[1] = sizes;
    }
    step.call(stack);
    if (stack.size() == 1 && stack[0].isList()) stack = stack[0].toListRef().vec();
    for (size_t i = 0; i < std::min(stack.size(), step.results.size()); ++i)
      frame[step.results[i]] = std::move(stack[i]);
    for (const size_t slot : step.released) frame[slot] = {};
  }
  return frame[output_].toTensor();
}

}  // namespace temper::io
