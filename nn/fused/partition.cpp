#include <temper/nn/fused/partition.h>
#include <temper/nn/fused/region.h>
#include <temper/nn/fused/translate.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>

#include <set>

namespace temper::nn::fused {
namespace {

using Step = Trace::Step;

class Partition {
 public:
  explicit Partition(const std::shared_ptr<const Trace>& trace)
      : trace_(trace), places_(trace->values.size()), makers_(trace->values.size()) {
    const auto extent = extent_of(tensor(0));
    graph_.push_back({{.shape = {.input = extent, .output = extent}}});
    places_[0] = {0, tensor(0).dim() == 4 ? Layout::maps : Layout::rows};
  }

  Graph take() {
    for (const Step& step : trace_->steps) {
      for (const int result : step.results) makers_[result] = &step;
      if (step.op && step.with_grad && !step.results.empty()) try_to_fuse(step);
    }
    const int logits = trace_->logits;
    if (!can_be_node(logits, Layout::rows))
      throw Unsupported("the logits have another type than the images");
    const int node = places_[logits].node;
    // A flattened map has its values in another order than the model's.
    if (node <= 0 || graph_[node].shape.output != extent_of(tensor(logits)))
      add_region(logits, Layout::rows);
    if (steps_in_regions_ > 2 * trace_->steps.size())
      throw Unsupported("too many operations would have to be repeated");
    graph_.resize(places_[logits].node + 1);
    return std::move(graph_);
  }

 private:
  /// A value without a node is computed by each region that needs it.
  struct Place {
    int node = kNoNode;
    Layout layout = Layout::maps;
  };

  const at::Tensor& tensor(int value) const { return trace_->values[value].tensor; }
  bool is_constant(int value) const { return trace_->values[value].constant; }
  bool is_placed(int value) const { return places_[value].node != kNoNode; }

  /// The step that gives an unplaced value, if it has this name.
  const Step* maker(int value, std::initializer_list<std::string_view> names) const {
    const Step* step = makers_[value];
    const bool fits =
        step && !is_placed(value) && step->with_grad && std::ranges::count(names, step->name()) > 0;
    return fits ? step : nullptr;
  }

  bool can_be_node(int value, Layout layout) const {
    const auto& given = tensor(value);
    const bool fits =
        layout == Layout::rows
            ? given.dim() == 2
            : given.dim() == 4 || (given.dim() == 3 && layout == Layout::channels_last);
    return fits && !is_constant(value) && given.size(0) == tensor(0).size(0) && given.numel() > 0 &&
           given.dtype() == tensor(0).dtype() && given.device() == tensor(0).device();
  }

  void add_region(int output, Layout layout) {
    std::set<size_t> steps;
    std::set<int> read;
    for (std::vector open{output}; !open.empty();) {
      const int value = open.back();
      open.pop_back();
      if (is_placed(value)) {
        read.insert(value);
      } else if (!is_constant(value) &&
                 steps.insert(makers_[value] - trace_->steps.data()).second) {
        std::ranges::copy(makers_[value]->operands, std::back_inserter(open));
      }
    }
    std::vector<Region::Port> inputs;
    Node node{{.op = Op::region}};
    for (const int value : read) {
      (inputs.empty() ? node.input : node.more.emplace_back()) = places_[value].node;
      inputs.push_back({value, places_[value].layout});
    }
    node.shape.output = extent_of(as_maps(tensor(output), layout));
    node.region = std::make_shared<Region>(trace_, std::vector(steps.begin(), steps.end()), inputs,
                                           Region::Port{output, layout});
    node.signature = node.region->signature();
    steps_in_regions_ += steps.size();
    places_[output] = {static_cast<int>(graph_.size()), layout};
    graph_.push_back(std::move(node));
  }

  void try_to_fuse(const Step& step) {
    const auto before = std::pair(graph_.size(), steps_in_regions_);
    try {
      if (fuse(step)) return;
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the step goes into a region
    }
    if (graph_.size() == before.first) return;
    for (Place& place : places_) {
      if (std::cmp_greater_equal(place.node, before.first)) place = {};
    }
    graph_.resize(before.first);
    steps_in_regions_ = before.second;
  }

  /// The layout that a step's operands need. A cheap step is fused only if it extends a node.
  std::optional<Layout> layout_for(const Step& step, const std::vector<int>& operands) const {
    const auto name = step.name();
    if (name.find("conv") != std::string::npos || name.find("batch_norm") != std::string::npos)
      return Layout::maps;
    if (name == "aten::linear" || name == "aten::addmm" || name == "aten::layer_norm")
      return tensor(step.results[0]).dim() == 2 ? Layout::rows : Layout::channels_last;
    const auto placed = std::ranges::find_if(operands, [&](int value) { return is_placed(value); });
    return placed == operands.end() ? std::nullopt : std::optional(places_[*placed].layout);
  }

  bool fuse(const Step& step) {
    Call call{step.name(), step.arguments, std::vector(step.arguments.size(), kNoNode),
              tensor(step.results[0])};
    if (call.name.ends_with('_')) call.name.pop_back();  // in place
    auto operands = step.operands;
    if (call.name == "aten::permute") return follow_permutation(step);
    if (call.name == "aten::mul" && operands.size() == 2) recognise_swish(call, operands);
    if (call.name.find("conv") != std::string::npos) take_over_padding(call, operands[0]);
    const bool joins = call.name == "aten::cat";
    if (!joins && !has_translation(call.name)) return false;

    auto layout = layout_for(step, operands);
    // BatchNorm of a matrix.
    if (layout == Layout::maps && tensor(operands[0]).dim() == 2 && !is_constant(operands[0]))
      layout = Layout::rows;
    if (!layout) return false;
    call.channels_last = layout == Layout::channels_last;
    std::vector<int> nodes;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int value = operands[i];
      auto seen = tensor(value);
      if (trace_->values[value].per_sample || (joins && is_constant(value))) return false;
      if (!is_constant(value)) {
        if (!can_be_node(value, *layout) || (is_placed(value) && places_[value].layout != layout))
          return false;
        if (!is_placed(value)) add_region(value, *layout);
        nodes.push_back(call.nodes[step.positions[i].argument] = places_[value].node);
        if (call.channels_last && seen.dim() != call.result.dim()) return false;
        if (call.channels_last) seen = as_maps(seen, *layout);
      }
      step.positions[i].set(call.arguments, seen);
    }
    if (!call.channels_last) layout = call.result.dim() == 2 ? Layout::rows : Layout::maps;
    if (!can_be_node(step.results[0], *layout)) return false;
    if (call.channels_last) call.result = as_maps(call.result, *layout);
    places_[step.results[0]] = {joins ? concatenate(call, nodes, graph_) : translate(call, graph_),
                                *layout};
    return true;
  }

  bool follow_permutation(const Step& step) {
    const auto [node, layout] = places_[step.operands[0]];
    const bool was_permuted = layout == Layout::channels_last;
    const auto wanted =
        was_permuted ? std::vector<int64_t>{0, 3, 1, 2} : std::vector<int64_t>{0, 2, 3, 1};
    if (node == kNoNode || step.arguments[1].toIntVector() != wanted) return false;
    places_[step.results[0]] = {node, was_permuted ? Layout::maps : Layout::channels_last};
    return true;
  }

  void recognise_swish(Call& call, std::vector<int>& operands) const {
    for (const size_t i : {0, 1}) {
      const Step* gate = maker(operands[i], {"aten::sigmoid"});
      if (!gate || gate->operands[0] != operands[1 - i]) continue;
      call.name = "aten::silu";
      operands = gate->operands;
      return;
    }
  }

  /// Folds a padding of zeros around a convolution's input into the convolution.
  void take_over_padding(Call& call, int& input) const {
    const Step* pad = maker(input, {"aten::pad", "aten::constant_pad_nd"});
    if (!pad) return;
    const auto& given = pad->arguments;
    const auto sides = given[1].toIntVector();
    const bool zeros = (!given[2].isString() || given[2].toStringRef() == "constant") &&
                       (given.back().isNone() || given.back().toScalar().toDouble() == 0);
    if (!zeros || sides.size() != 4 || std::ranges::min(sides) < 0) return;
    call.pad_before = {sides[2], sides[0]};
    call.pad_after = {sides[3], sides[1]};
    input = pad->operands[0];
  }

  std::shared_ptr<const Trace> trace_;
  Graph graph_;
  std::vector<Place> places_;
  std::vector<const Step*> makers_;
  size_t steps_in_regions_ = 0;
};

}  // namespace

Graph partition(const std::shared_ptr<const Trace>& trace) {
  const Autocast exact(trace->values[0].tensor.device(), Precision::fp32);
  const at::NoGradGuard constants_only;
  return Partition(trace).take();
}

}  // namespace temper::nn::fused
