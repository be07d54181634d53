#include "ir/plan/queries.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <ranges>

#include "ir/bounds.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::ir {

Stage map_expressions(Stage stage, const std::function<Expr(const Expr&)>& change) {
  for (Axis& axis : stage.axes) axis.extent = change(axis.extent);
  for (Expr& term : stage.terms) term = change(term);
  for (Companion& companion : stage.companions) {
    for (Expr& axis : companion.axes) axis = change(axis);
    for (Expr& term : companion.terms) term = change(term);
    for (Rescaling& rescaling : companion.rescalings) rescaling.factor = change(rescaling.factor);
  }
  if (stage.scan) {
    for (Expr& term : stage.scan->terms) term = change(term);
  }
  for (Result& result : stage.results) {
    result.value = change(result.value);
    if (!result.scatter) continue;
    for (Expr& index : result.indices) index = change(index);
    for (Expr& position : result.scatter->positions) position = change(position);
    result.scatter->mask = change(result.scatter->mask);
    if (Expr& initial = result.scatter->initial; initial.defined()) initial = change(initial);
  }
  return stage;
}

Exprs loads_in(const Stage& stage) {
  Exprs evaluated = all_terms(stage);
  for (const Axis& axis : stage.axes) evaluated.push_back(axis.extent);
  for (const Result& result : stage.results) {
    evaluated.push_back(result.value);
    if (!result.scatter) continue;
    evaluated.insert(evaluated.end(), result.indices.begin(), result.indices.end());
    evaluated.push_back(result.scatter->mask);
    if (result.scatter->initial.defined()) evaluated.push_back(result.scatter->initial);
  }
  return loads_in(evaluated);
}

bool produces(const Stage& stage, const Buffer& buffer) {
  return std::ranges::count(stage.results, buffer, &Result::buffer) > 0;
}

const Stage* producer_of(const Plan& plan, const Buffer& buffer) {
  const auto found =
      std::ranges::find_if(plan.stages, [&](const Stage& stage) { return produces(stage, buffer); });
  return found == plan.stages.end() ? nullptr : &*found;
}

bool any_reads(std::span<const Expr> list, const Buffer& buffer) {
  return std::ranges::any_of(list, [&](const Expr& e) {
    return has_node(e, [&](const Expr& part) { return part->op == Op::Load && part->buffer == buffer; });
  });
}

bool reads(const Stage& stage, const Buffer& buffer) {
  return std::ranges::any_of(loads_in(stage), [&](const Expr& read) { return read->buffer == buffer; });
}

bool reads(const Stage& reader, const Stage& producer) {
  return std::ranges::any_of(loads_in(reader),
                             [&](const Expr& read) { return produces(producer, read->buffer); });
}

Exprs all_terms(const Stage& stage) {
  Exprs terms = stage.scan ? stage.scan->terms : stage.terms;
  for (const Companion& companion : stage.companions)
    terms.insert(terms.end(), companion.terms.begin(), companion.terms.end());
  return terms;
}

MaskedTerms unmasked(const Reducer& reducer, Exprs terms) {
  Expr mask = boolean(true);
  while (terms[0]->op == Op::Select) {
    const Expr condition = terms[0]->args[0];
    const size_t kept = terms[0]->args[2] == reducer.identity[0] ? 1 : 2;
    Exprs values;
    for (size_t n = 0; n < terms.size(); ++n) {
      const Exprs& args = terms[n]->args;
      if (terms[n]->op != Op::Select || args[0] != condition || args[3 - kept] != reducer.identity[n])
        return {terms, mask};
      values.push_back(args[kept]);
    }
    mask = mask && (kept == 1 ? condition : !condition);
    terms = std::move(values);
  }
  return {terms, mask};
}

size_t rank_of(const Stage& stage) {
  return stage.axes.size() - std::ranges::count(stage.axes, AxisKind::reduction, &Axis::kind);
}

Exprs spatial_variables(const Stage& stage) {
  Exprs vars;
  for (const Axis& axis : std::span(stage.axes).first(rank_of(stage))) vars.push_back(axis.var);
  return vars;
}

Exprs spatial_extents(const Stage& stage) {
  Exprs extents;
  for (const Axis& axis : std::span(stage.axes).first(rank_of(stage))) extents.push_back(axis.extent);
  return extents;
}

std::optional<size_t> ordered_axis(const Stage& stage) {
  const auto found = std::ranges::find(stage.axes, AxisKind::ordered, &Axis::kind);
  return found == stage.axes.end() ? std::nullopt : std::optional<size_t>(found - stage.axes.begin());
}

bool scatters(const Stage& stage) {
  return std::ranges::any_of(stage.results, [](const Result& result) { return result.scatter.has_value(); });
}

std::string_view kind_of(const Stage& stage) {
  if (ordered_axis(stage)) return stage.scan ? "scan" : "recurrence";
  return scatters(stage) ? "scatter" : stage.reducer ? "reduction" : "compute";
}

bool is_elementwise(const Stage& stage) {
  if (stage.reducer || stage.results.size() != 1 || ordered_axis(stage) || scatters(stage)) return false;
  return !has_reduction(stage.results[0].value);
}

Expr element_of(const Stage& stage, std::span<const Expr> indices) {
  return substitute(stage.results[0].value, zip(stage.results[0].indices, indices));
}

Exprs arranged(std::span<const Expr> list, const std::vector<int>& order) {
  Exprs result(list.begin(), list.end());
  for (size_t d = 0; d < order.size(); ++d) result[d] = list[order[d]];
  return result;
}

std::vector<std::variant<Split, Fuse>> rewrites_of(const Stage& stage, AxisKind kind, bool matching) {
  std::unordered_set<LoopId> loops;
  for (const Axis& axis : stage.axes) {
    if ((axis.kind == kind) == matching) loops.insert(axis.loop);
  }
  std::vector<std::variant<Split, Fuse>> found;
  for (const auto& rewrite : stage.rewrites) {
    const auto* split = std::get_if<Split>(&rewrite);
    if (!loops.contains(split != nullptr ? split->whole : std::get<Fuse>(rewrite).parts[0])) continue;
    std::visit(
        [&](const auto& step) {
          loops.insert(step.whole);
          loops.insert(step.parts.begin(), step.parts.end());
        },
        rewrite);
    found.push_back(rewrite);
  }
  return found;
}

std::vector<size_t> axes_of(const Stage& stage, LoopId loop) {
  std::unordered_set<LoopId> sources = {loop};
  for (const auto& rewrite : std::views::reverse(stage.rewrites)) {
    if (const auto* fuse = std::get_if<Fuse>(&rewrite)) {
      if (sources.contains(fuse->whole)) sources.insert(fuse->parts.begin(), fuse->parts.end());
    } else if (const auto& split = std::get<Split>(rewrite);
               std::ranges::any_of(split.parts, [&](LoopId part) { return sources.contains(part); })) {
      sources.insert(split.whole);
    }
  }
  std::vector<size_t> axes;
  for (size_t n = 0; n < stage.axes.size(); ++n) {
    if (sources.contains(stage.axes[n].loop)) axes.push_back(n);
  }
  return axes;
}

bool runs_on_host(const Stage& stage, LoopId loop) {
  return stage.launch_per_step && stage.axes[*ordered_axis(stage)].loop == loop && stage.loops[0].id == loop;
}

LoopId invent_loop_id() {
  static std::atomic<uint32_t> count;
  // -1 is the id of a default Loop.
  return -2 - static_cast<LoopId>(count++ % (1U << 30));
}

bool is_reduction(const PlannedLoop& loop) { return loop.axis_kind == AxisKind::reduction; }

bool is_thread_bound(const PlannedLoop& loop) {
  return loop.kind == LoopKind::bound && !is_block_axis(loop.axis);
}

const PlannedLoop* loop_bound_to(const Stage& stage, ThreadAxis axis) {
  const auto found = std::ranges::find_if(stage.loops, [&](const PlannedLoop& loop) {
    return loop.kind == LoopKind::bound && loop.axis == axis;
  });
  return found == stage.loops.end() ? nullptr : &*found;
}

size_t dimension_of(ThreadAxis axis) { return static_cast<size_t>(axis) % 3; }

bool is_argument(const Plan& plan, const Buffer& buffer) {
  return std::ranges::count(plan.bindings, buffer, &Binding::buffer) > 0;
}

bool is_in_place(const Plan& plan, const Buffer& output) {
  const auto binding = std::ranges::find(plan.bindings, output, &Binding::buffer);
  return binding != plan.bindings.end() &&
         plan.signature.arguments[binding - plan.bindings.begin()].in_place_of >= 0;
}

Buffer reshaped_by(const Stage& stage) {
  const Result& result = stage.results[0];
  const Expr& read = result.value;
  if (read->op != Op::Load || !is_elementwise(stage) || read->buffer->shape == result.buffer->shape ||
      read->buffer->layout.size != result.buffer->layout.size)
    return nullptr;
  Substitution only_points;
  for (const Axis& axis : stage.axes) {
    if (axis.extent == Expr(1)) only_points[axis.var] = 0;
  }
  const Expr distance =
      read->buffer->layout.offset_of(read->indices()) - result.buffer->layout.offset_of(result.indices);
  return substitute(distance, only_points) == Expr(0) ? read->buffer : nullptr;
}

bool is_state(const Plan& plan, const Buffer& buffer) {
  return std::ranges::any_of(plan.repetitions, [&](const Repetition& repetition) {
    return std::ranges::count(repetition.states, buffer) > 0;
  });
}

bool must_be_stored(const Plan& plan, const Buffer& buffer) {
  return is_argument(plan, buffer) || is_state(plan, buffer) ||
         std::ranges::any_of(plan.repetitions, [&](const Repetition& repetition) {
           return std::ranges::count(repetition.nexts, buffer) > 0;
         });
}

std::pair<size_t, size_t> stages_of(const Plan& plan, const Repetition& repetition) {
  const auto after = [&](const std::vector<Buffer>& tensors) {
    size_t end = 0;
    for (const Buffer& tensor : tensors)
      end = std::max<size_t>(end, producer_of(plan, tensor) - plan.stages.data() + 1);
    return end;
  };
  return {after(repetition.states), after(repetition.nexts)};
}

void check_run_together(const Plan& plan, size_t a, size_t b) {
  const auto is_between = [&](size_t start) { return std::min(a, b) < start && start <= std::max(a, b); };
  const auto starts_a_state = [&](size_t n) { return is_state(plan, plan.stages[n].results[0].buffer); };
  for (const Repetition& repetition : plan.repetitions) {
    const auto [first, end] = stages_of(plan, repetition);
    if (!is_between(first) && !is_between(end) && !starts_a_state(a) && !starts_a_state(b)) continue;
    throw Refusal(fmt::format("the steps of an iterate start or end between {} and {}, so they run apart",
                              plan.stages[a].name, plan.stages[b].name));
  }
}

PlanIndex::PlanIndex(const Plan& plan) : plan_(plan) {
  for (const Stage& stage : plan.stages) {
    for (const Result& result : stage.results) producers_.emplace_back(result.buffer->serial, &stage);
    if (stage.attachment) attached_[stage.attachment->at].emplace_back(&stage);
  }
  std::ranges::sort(producers_);
  for (const Cache& cache : plan.caches) attached_[cache.attachment.at].emplace_back(&cache);

  // Later stages first; and for one tensor, its local copy, its shared copy, then its stage.
  const auto rank = [&](const Attached& attached) {
    using Rank = std::array<ptrdiff_t, 3>;
    if (const auto* stage = std::get_if<const Stage*>(&attached))
      return Rank{*stage - plan.stages.data(), 0, 0};
    const Cache& cache = *std::get<const Cache*>(attached);
    const Stage* source = producer(cache.source);
    return Rank{source != nullptr ? source - plan.stages.data() : -1, cache.attachment.space == local ? 2 : 1,
                &cache - plan.caches.data()};
  };
  for (auto& [loop, list] : attached_) std::ranges::sort(list, std::greater{}, rank);
}

const Stage* PlanIndex::producer(const Buffer& buffer) const {
  if (!buffer) return nullptr;
  const auto found =
      std::ranges::lower_bound(producers_, std::pair<uint64_t, const Stage*>(buffer->serial, nullptr));
  return found == producers_.end() || found->first != buffer->serial ? nullptr : found->second;
}

const Stage* PlanIndex::owner(LoopId loop) const {
  const auto found = std::ranges::find_if(plan_.stages, [&](const Stage& stage) {
    return std::ranges::count(stage.loops, loop, &PlannedLoop::id) > 0;
  });
  return found == plan_.stages.end() ? nullptr : &*found;
}

const Stage& PlanIndex::root_of(const Stage& stage) const {
  const Stage* root = &stage;
  for (int depth = 0; root->attachment; ++depth) {
    if (depth == limits::attachment_depth) {
      throw Refusal(fmt::format("stages may be attached inside each other only {} deep", depth));
    }
    root = owner(root->attachment->at);
  }
  return *root;
}

bool PlanIndex::only_pads_with_zeros(const Expr& e) const {
  if (e->op != Op::Select || e->args[2] != zero(e->type)) return false;
  const Expr& read = e->args[1]->op == Op::Cast ? e->args[1]->args[0] : e->args[1];
  if (read->op != Op::Load || in_bounds(read->buffer, read->indices()) != e->args[0]) return false;
  const Stage* source = producer(read->buffer);
  return source == nullptr || (!source->attachment && !ordered_axis(*source));
}

const std::vector<PlanIndex::Attached>& PlanIndex::attached_at(LoopId loop) const {
  static const std::vector<Attached> nothing;
  const auto found = attached_.find(loop);
  return found == attached_.end() ? nothing : found->second;
}

bool PlanIndex::has_attachments(const Stage& stage) const {
  return std::ranges::any_of(stage.loops,
                             [&](const PlannedLoop& loop) { return attached_.contains(loop.id); });
}

const Stage* PlanIndex::evaluated_by(const Cache& cache) const {
  const Stage* source = producer(cache.source);
  if (source == nullptr || cache.must_copy || cache.attachment.space != shared || source->attachment ||
      source->is_stored || is_state(plan_, cache.source))
    return nullptr;
  return is_elementwise(*source) && !has_attachments(*source) && !source->write_cache ? source : nullptr;
}

const Attachment& attachment_of(const PlanIndex::Attached& attached) {
  if (const auto* stage = std::get_if<const Stage*>(&attached)) return *(*stage)->attachment;
  return std::get<const Cache*>(attached)->attachment;
}

}  // namespace lanewise::ir
