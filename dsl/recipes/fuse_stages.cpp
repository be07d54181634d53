#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/affine.h"
#include "ir/plan/queries.h"

namespace lanewise::dsl {
namespace {

constexpr int64_t cheap_enough_to_repeat = 24;

/// Whether a stage only shifts, permutes or pads with zeros, so that a plain copy can fill a tile of it.
bool is_view(const Schedule& schedule, const ir::Stage& stage) {
  ir::Expr value = stage.results[0].value;
  if (ir::PlanIndex(schedule.plan()).only_pads_with_zeros(value)) value = ir::Expr(value->args[1]);
  return value->op == ir::Op::Load && std::ranges::all_of(value->indices(), [](const ir::Expr& index) {
           return (index - ir::constant_term(index))->args.empty();
         });
}

/// Whether a product would store the formula instead of its own result, at no cost in traffic.
bool is_epilogue(const Schedule& schedule, const Structure& formula, int stages_between = 8) {
  return std::ranges::any_of(formula.reads, [&](const Read& read) {
    const ir::Stage* producer = ir::producer_of(schedule.plan(), read.buffer);
    if (producer == nullptr || read.indices != ir::spatial_variables(formula.stage) ||
        !is_movable(schedule, *producer) || read.buffer->shape != formula.tensor.buffer()->shape ||
        readers_of(schedule, *producer).size() > 1)
      return false;
    const Structure source(schedule, *producer);
    return producer->reducer ? !source.is_local() && as_contraction(source)
                             : stages_between > 0 && is_epilogue(schedule, source, stages_between - 1);
  });
}

bool should_inline(const Schedule& schedule, const ir::Stage& stage,
                   const std::vector<const ir::Stage*>& readers) {
  if (!is_movable(schedule, stage) || !ir::is_elementwise(stage)) return false;
  const Structure own(schedule, stage);
  const bool only_moves_data = own.cost() == 0 && own.reads.size() <= 1;
  for (const ir::Stage* other : readers) {
    if (!is_free(*other) || (is_free_reshape(schedule.plan(), *other) &&
                             ir::is_argument(schedule.plan(), other->results[0].buffer)))
      return false;
    if (would_hide_a_transpose(schedule, stage, *other) || (other->scan && own.is_large_transpose()))
      return false;
    const Structure reader(schedule, *other);
    Axes all = reader.spatial;
    all.insert(all.end(), reader.reduced.begin(), reader.reduced.end());
    int64_t evaluated = 0;
    for (const Read& read : reader.reads) {
      if (read.buffer != own.tensor.buffer()) continue;
      // A contraction evaluates its operands straight into shared memory.
      if (read.in_terms && as_contraction(reader) && !is_view(schedule, stage)) return false;
      const int64_t uses = reader.points(read.in_terms ? all : reader.spatial);
      evaluated += reader.points(read.axes);
      const bool is_broadcast = uses > reader.points(read.axes);
      if (evaluated > own.points(own.spatial) * 3 / 2 && !only_moves_data) return false;
      if (is_broadcast && own.cost() > cheap_enough_to_repeat) return false;
    }
  }
  return readers.size() <= 1 ||
         (readers.size() <= 4 && own.cost() <= 2 * cheap_enough_to_repeat && !is_epilogue(schedule, own));
}

/// A reduction across a recurrence's sequences takes them into one thread, so enough threads must be left, or
/// much storage saved.
bool should_take_in_sequences(const Schedule& schedule, const ir::Stage& stage) {
  constexpr int64_t fewest_threads = 1024, many_elements = 1 << 22;
  return std::ranges::any_of(schedule.plan().stages, [&](const ir::Stage& other) {
    const std::optional<size_t> ordered = ir::ordered_axis(other);
    if (!ordered || !is_free(other) || !ir::reads(stage, other)) return false;
    const Structure own(schedule, stage), sequences(schedule, other);
    return other.scan || own.points(own.spatial) / sequences.extent(*ordered) >= fewest_threads ||
           sequences.points(sequences.spatial) >= many_elements;
  });
}

bool should_join_producer(const Schedule& schedule, const ir::Stage& stage) {
  if (is_free(stage) && stage.reducer) return should_take_in_sequences(schedule, stage);
  if (is_free(stage) && ir::scatters(stage)) {
    return std::ranges::any_of(schedule.plan().stages, [&](const ir::Stage& other) {
      return other.scan && is_free(other) && ir::reads(stage, other);
    });
  }
  if (!is_free(stage) || !ir::is_elementwise(stage)) return false;
  const ir::Stage* latest = nullptr;
  for (const ir::Expr& read : ir::loads_in(stage)) {
    const ir::Stage* producer = ir::producer_of(schedule.plan(), read->buffer);
    if (producer == nullptr) continue;
    if (!is_free(*producer)) return false;
    latest = latest == nullptr ? producer : std::max(latest, producer);
  }
  if (latest == nullptr || ir::rank_of(*latest) != stage.axes.size()) return false;
  if (latest->scan && Structure(schedule, stage).is_large_transpose()) return false;
  const Structure producer(schedule, *latest);
  return !is_movable(schedule, *latest) || !producer.is_local() || as_contraction(producer);
}

/// Inlines stages, consumers first, but no more than `most` into one reader. Returns those that must wait.
std::vector<Tensor> inline_some(Schedule& schedule, const std::vector<Tensor>& stages, int most) {
  std::unordered_map<ir::Buffer, int> taken_in;
  std::vector<Tensor> waiting;
  for (const Tensor& tensor : stages) {
    const ir::Stage& stage = *ir::producer_of(schedule.plan(), tensor.buffer());
    const std::vector<const ir::Stage*> readers = readers_of(schedule, stage);
    if (!should_inline(schedule, stage, readers)) continue;
    const auto is_full = [&](const ir::Stage* reader) { return taken_in[reader->results[0].buffer] >= most; };
    if (std::ranges::any_of(readers, is_full)) {
      waiting.push_back(tensor);
      continue;
    }
    for (const ir::Stage* reader : readers) ++taken_in[reader->results[0].buffer];
    try_step(schedule, tensor, &Schedule::compute_inline);
  }
  return waiting;
}

}  // namespace

void fuse_stages(Schedule& schedule) {
  std::vector<Tensor> stages = schedule.stages();
  std::ranges::reverse(stages);
  // Each step walks its reader, so a long chain is joined into pieces first, and then those are joined.
  constexpr int stages_in_a_piece = 12;
  while (!stages.empty()) stages = inline_some(schedule, stages, stages_in_a_piece);
  build_chains(schedule);
  join_sibling_reductions(schedule);
  for (const Tensor& tensor : schedule.stages()) {
    const ir::Stage* stage = ir::producer_of(schedule.plan(), tensor.buffer());
    if (stage != nullptr && should_join_producer(schedule, *stage))
      try_step(schedule, tensor, &Schedule::reverse_compute_inline);
  }
  join_sibling_formulas(schedule);
}

}  // namespace lanewise::dsl
