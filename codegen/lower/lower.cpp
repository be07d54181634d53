#include "codegen/lower/lower.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/join_launches.h"
#include "codegen/lower/pass_monitor.h"
#include "ir/bounds.h"
#include "ir/plan/recurrences.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/verifier.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

struct RootNest {
  const Stage* stage;
  Nest nest;
  size_t position = 0;  // in the plan, of the stage or of the one that it prepares for
};

/// The launches, in order, without those whose results are only ever evaluated in caches. The stages of those
/// that fill memory for another are added to `fills`.
std::vector<RootNest> needed_nests(const PlanIndex& index, const Machine& machine, std::deque<Stage>& fills) {
  const Plan& plan = index.plan();
  std::unordered_set<Buffer> needed;
  std::vector<RootNest> nests;
  for (size_t position = plan.stages.size(); position-- > 0;) {
    const Stage& stage = plan.stages[position];
    const auto is_needed = [&](const Result& result) {
      return needed.contains(result.buffer) || must_be_stored(plan, result.buffer);
    };
    const auto add = [&](const Stage& root) {
      nests.push_back({&root, build_nest(index, root, machine.wave_size), position});
      for (const Expr& read : loads_in(nests.back().nest.body)) needed.insert(read->buffer);
    };
    if (stage.attachment || std::ranges::none_of(stage.results, is_needed)) continue;
    add(stage);
    if (const Expr ticket = nests.back().nest.ticket; ticket.defined())
      add(fills.emplace_back(
          fill_stage(ticket->buffer, {loop_variable("i", ticket->buffer->shape[0])}, zero(ticket->type))));
    for (Stage& fill : fills_before(stage)) add(fills.emplace_back(std::move(fill)));
  }
  std::ranges::reverse(nests);
  return nests;
}

/// The output that `stage` only copies from the input which it may be in place of, or else -1.
int copied_output(const Plan& plan, const Stage& stage) {
  const Result& result = stage.results[0];
  const auto output =
      std::ranges::find(plan.bindings, result.buffer, &Binding::buffer) - plan.bindings.begin();
  if (output == std::ssize(plan.bindings) || !is_elementwise(stage)) return -1;
  const int input = plan.signature.arguments[output].in_place_of;
  return input >= 0 && result.value == load(plan.bindings[input].buffer, result.indices)
             ? static_cast<int>(output)
             : -1;
}

std::string identifier(const std::string& name, size_t number) {
  constexpr size_t longest = 32;
  std::string plain = name.substr(0, longest);
  std::ranges::replace_if(plain, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return fmt::format("kernel{}_{}", number, plain);
}

/// For each dimension of the binding's buffer.
Exprs strides_of(const Binding& binding, bool is_aligned) {
  const int64_t unit = widest_lanes(binding.buffer->dtype);
  Exprs strides;
  for (size_t d = 0; d < binding.strides.size(); ++d) {
    const Expr& stride = binding.strides[binding.order.empty() ? d : binding.order[d]];
    strides.push_back(!is_aligned                      ? stride
                      : d + 1 < binding.strides.size() ? maximum(stride / unit, 1) * unit
                                                       : 1);
  }
  return strides;
}

class Lowering {
 public:
  Lowering(const Plan& plan, const Machine& machine, const Assumptions& assumptions)
      : machine_(machine),
        sizes_(size_facts(plan, assumptions)),
        plan_(plan),
        program_{plan.signature, assumptions, sizes_.condition} {}

  Program run() {
    for (const PlanPass& pass : plan_passes()) {
      plan_ = pass.run(std::move(plan_), machine_, program_.assumptions, sizes_);
      monitor_.after(pass.name, plan_);
    }
    for (size_t n = 0; n < plan_.bindings.size(); ++n) bind_argument(n);
    const PlanIndex index(plan_);
    std::deque<Stage> fills;
    std::vector<RootNest> nests = needed_nests(index, machine_, fills);
    std::erase_if(nests, [&](const RootNest& root) { return is_only_renamed(*root.stage); });
    for (const auto& [stage, nest, position] : nests) {
      for (const Result& result : stage->results) allocate(result.buffer);
      for (const Buffer& buffer : nest.workspace) allocate(buffer);
      for (const Expr& read : aliases_.empty() ? Exprs{} : loads_in(nest.body)) {
        if (aliases_.contains(read->buffer)) allocate(read->buffer);
      }
      program_.launches.push_back(lower(index, *stage, nest));
    }
    for (const Repetition& repetition : plan_.repetitions) add_loop(repetition, nests);
    join_launches(program_, machine_);
    verify(program_);
    return std::move(program_);
  }

 private:
  Launch lower(const PlanIndex& index, const Stage& stage, const Nest& nest) {
    LaunchLowering lowering = {machine_,
                               program_.assumptions,
                               index,
                               stage,
                               storage_,
                               nest,
                               {.name = identifier(stage.name, program_.launches.size()), .body = nest.body}};
    lowering.launch.only_copies = copied_output(plan_, stage);
    if (nest.pass.defined()) {
      lowering.launch.step = nest.pass;
      lowering.launch.steps = nest.pass->var->extent;
    }
    monitor_.after("build_nest", lowering);
    for (const LaunchPass& pass : launch_passes()) {
      pass.run(lowering);
      monitor_.after(pass.name, lowering);
    }
    for (const Expr& condition : lowering.conditions)
      program_.condition = program_.condition && on_host(condition);
    connect_to_host(lowering.launch);
    return std::move(lowering.launch);
  }

  void add_loop(const Repetition& repetition, const std::vector<RootNest>& nests) {
    const auto launch_of = [&](size_t stage) -> size_t {
      return std::ranges::lower_bound(nests, stage, {}, &RootNest::position) - nests.begin();
    };
    const auto [first, end] = stages_of(plan_, repetition);
    LaunchLoop& loop = program_.loops.emplace_back(
        LaunchLoop{repetition.step, on_host(repetition.steps), launch_of(first), launch_of(end) - 1});
    for (size_t n = 0; n < repetition.states.size(); ++n)
      loop.swaps.emplace_back(storage_.at(repetition.states[n]).flat, storage_.at(repetition.nexts[n]).flat);
  }

  [[nodiscard]] Expr on_host(const Expr& e) const { return substitute(e, sizes_.original); }

  Buffer add_storage(const Buffer& tensor, Layout layout, const Expr& size, BufferNode flat) {
    flat.name = tensor->name;
    flat.tensor = tensor->tensor;
    flat.dtype = tensor->dtype;
    flat.shape = {on_host(size)};
    // What is known of the length in this variant decides how far a vector may reach.
    const int64_t unit = std::max<int64_t>(size->congruence.divisor(), 1);
    flat.shape[0] = flat.shape[0] / unit * unit;
    return (storage_[tensor] = {make_buffer(std::move(flat)), std::move(layout)}).flat;
  }

  void bind_argument(size_t n) {
    Binding binding = plan_.bindings[n];
    const std::vector<Argument>& arguments = plan_.signature.arguments;
    if (const Buffer tensor = binding.buffer) {
      const bool packed = program_.assumptions.packed;
      const bool has_strides = !packed || binding.pitched;
      for (size_t d = 0; has_strides && d < tensor->shape.size(); ++d) {
        binding.strides.push_back(index_variable(fmt::format("{}_stride{}", tensor->name, d),
                                                 packed ? Interval{0, limits::pitch} : Interval{}));
      }
      const Layout layout =
          has_strides ? Layout::strided(tensor->shape, strides_of(binding, packed)) : tensor->layout;
      const bool may_alias =
          arguments[n].in_place_of >= 0 || std::ranges::count(arguments, n, &Argument::in_place_of) > 0;
      binding.buffer = add_storage(
          tensor, layout, packed ? layout.size : tensor->layout.size,
          {.alignment = packed ? widest_access_bytes : size_of(tensor->dtype), .may_alias = may_alias});
    }
    program_.bindings.push_back(binding);
  }

  /// Whether its memory is row-major, and is written at most once in a call.
  [[nodiscard]] bool may_be_shared(const Buffer& tensor) const {
    const auto binding = std::ranges::find(plan_.bindings, tensor, &Binding::buffer);
    const Stage* stage = producer_of(plan_, tensor);
    if (stage != nullptr && (stage->attachment || (ordered_axis(*stage) && !stage->scan))) return false;
    if (binding == plan_.bindings.end()) return !must_be_stored(plan_, tensor);
    return program_.assumptions.packed && !binding->pitched && !storage_.at(tensor).flat->may_alias;
  }

  [[nodiscard]] Buffer owner_of(const Buffer& tensor) const {
    return aliases_.contains(tensor) ? owner_of(aliases_.at(tensor)) : tensor;
  }

  /// A reshape needs no launch where its two tensors can be the same memory, which is an argument's if
  /// either's is.
  bool is_only_renamed(const Stage& stage) {
    const Buffer source = reshaped_by(stage), &view = stage.results[0].buffer;
    if (!source || !may_be_shared(source) || !may_be_shared(view)) return false;
    const Buffer owner = owner_of(source);
    if (is_argument(plan_, view) && (is_argument(plan_, owner) || !plan_.repetitions.empty())) return false;
    is_argument(plan_, view) ? aliases_[owner] = view : aliases_[view] = owner;
    return true;
  }

  void allocate(const Buffer& tensor) {
    if (storage_.contains(tensor)) return;
    if (const auto alias = aliases_.find(tensor); alias != aliases_.end()) {
      allocate(alias->second);
      storage_[tensor] = {storage_.at(alias->second).flat, tensor->layout};
      return;
    }
    const Layout layout = workspace_layout(plan_, tensor);
    program_.workspace.push_back(add_storage(tensor, layout, layout.size, {}));
  }

  void connect_to_host(Launch& launch) const {
    launch.buffers = buffers_in(launch, Space::global);
    for_each_node(launch.body, [&](const Expr& e) {
      if (e->op != Op::Var) return;
      const bool is_scalar = std::ranges::count(program_.bindings, e, &Binding::scalar) > 0;
      if (is_scalar || is_size(e) || is_step(e) || e == launch.step)
        launch.parameters.push_back({e, on_host(e)});
    });
    for (Expr& extent : launch.grid) extent = on_host(extent);
    launch.steps = on_host(launch.steps);
    for (Recomputation& work : launch.recomputations)
      work = {work.tensor, on_host(work.evaluated), on_host(work.needed)};
  }

  const Machine& machine_;
  SizeFacts sizes_;
  Plan plan_;
  Program program_;
  StorageMap storage_;
  std::unordered_map<Buffer, Buffer> aliases_;
  PassMonitor monitor_;
};

}  // namespace

std::vector<Assumptions> variants(const Plan& plan) {
  const Assumptions fastest, any_rows = {.aligned_rows = false}, huge = {.narrow_index = false};
  std::vector<Assumptions> list = {fastest};
  if (size_facts(plan, fastest).condition != size_facts(plan, any_rows).condition) list.push_back(any_rows);
  if (!plan.signature.sizes.empty()) list.push_back(huge);
  list.push_back({.packed = false, .aligned_rows = false, .narrow_index = false});
  return list;
}

Program lower(const Plan& plan, const Machine& machine, const Assumptions& assumptions) {
  try {
    return Lowering(plan, machine, assumptions).run();
  } catch (const Refusal& refusal) {
    throw BuildError(fmt::format("on {}, {}", machine.name, refusal.what()));
  }
}

}  // namespace lanewise::codegen
