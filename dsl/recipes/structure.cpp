#include "dsl/recipes/structure.h"

#include <algorithm>
#include <numeric>

#include "dsl/schedule/staging.h"
#include "ir/affine.h"
#include "ir/approximate.h"
#include "ir/bounds.h"
#include "ir/plan/queries.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using Hints = std::unordered_map<ir::Expr, int64_t>;

constexpr int64_t typical_size = 4096;
constexpr int64_t most_points = int64_t{1} << 40;

int64_t typical(const ir::Expr& extent, const Hints& hints) {
  const auto value_of = [&](const ir::Expr& size) {
    return hints.contains(size) ? hints.at(size) : std::min(typical_size, size->range.high);
  };
  return std::clamp<int64_t>(ir::evaluate(extent, value_of), 1, most_points);
}

int64_t capped_product(int64_t a, int64_t b) { return a > most_points / b ? most_points : a * b; }

int64_t typical_extent(const Hints& hints, const ir::Expr& extent) {
  constexpr int64_t typical_row_of_data = 64;
  return is_unbounded(extent) ? typical_row_of_data : typical(ir::extent_limit(extent), hints);
}

int64_t typical_points(const Hints& hints, const ir::Exprs& extents) {
  int64_t points = 1;
  for (const ir::Expr& extent : extents) points = capped_product(points, typical_extent(hints, extent));
  return points;
}

}  // namespace

bool is_long(const ir::Expr& reduction) {
  constexpr int64_t fewest_terms = 16;
  return typical_points({}, ir::reduction_of(reduction).extents) >= fewest_terms;
}

int64_t typical_elements(const Schedule& schedule, const ir::Buffer& tensor) {
  return typical_points(schedule.plan().typical_sizes, tensor->shape);
}

bool Read::is_gather() const {
  return std::ranges::any_of(indices, &ir::ExprNode::reads_memory, &ir::Expr::get);
}

bool Read::unravels(const Axes& some) const { return intersect(some, unravelled); }

Structure::Structure(const Schedule& schedule, const ir::Stage& of)
    : stage(of), tensor(of.results[0].buffer) {
  const std::vector<Loop> handles = schedule.loops(tensor);
  for (const ir::Axis& axis : stage.axes) {
    (axis.kind == ir::AxisKind::reduction ? reduced : spatial).push_back(loops_.size());
    loops_.push_back(*std::ranges::find(handles, axis.loop, &Loop::id));
    extents_.push_back(typical_extent(schedule.plan().typical_sizes, axis.extent));
    is_bounded_ = is_bounded_ && !is_unbounded(axis.extent);
  }
  ir::ExprSet in_terms;
  for (const ir::Expr& term : ir::all_terms(stage)) {
    for (const ir::Expr& load : ir::loads_in(term)) in_terms.insert(load);
  }
  ir::ExprSet in_long_loops;
  for (const ir::Expr& reduction : serial_reductions(stage)) {
    for (const ir::Expr& load : is_long(reduction) ? ir::loads_in(reduction) : ir::Exprs{})
      in_long_loops.insert(load);
  }
  for (const ir::Expr& load : ir::loads_in(stage)) {
    Read read = {load->buffer,
                 {load->indices().begin(), load->indices().end()},
                 {},
                 {},
                 in_terms.contains(load),
                 in_long_loops.contains(load),
                 {},
                 typical_elements(schedule, load->buffer)};
    // A clamped index, or a remainder, still moves one element at a time.
    ir::Expr last = read.indices.empty() ? ir::Expr(0) : read.indices.back();
    while (last->op == ir::Op::Min || last->op == ir::Op::Max || last->op == ir::Op::Mod)
      last = last->args[ir::only_of_sizes(last->args[0]) ? 1 : 0];
    for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
      const ir::Expr& var = stage.axes[axis].var;
      if (ir::uses(load, var)) read.axes.push_back(axis);
      if (std::ranges::count_if(read.indices, [&](const ir::Expr& index) {
            return !index->reads_memory && ir::uses(index, var);
          }) > 1)
        read.unravelled.push_back(axis);
      if (std::abs(ir::Affine(last).coefficient_of(var)) == 1 && extents_[axis] > 1)
        read.contiguous.push_back(axis);
    }
    reads.push_back(std::move(read));
  }
}

std::vector<Loop> Structure::loops(const Axes& axes) const {
  std::vector<Loop> result;
  for (const size_t axis : axes) result.push_back(loops_[axis]);
  return result;
}

int64_t Structure::points(const Axes& axes) const {
  return std::accumulate(axes.begin(), axes.end(), int64_t{1},
                         [&](int64_t so_far, size_t axis) { return capped_product(so_far, extents_[axis]); });
}

bool Structure::is_constant(const Axes& axes) const {
  return std::ranges::all_of(axes, [&](size_t axis) {
    const ir::Expr& extent = stage.axes[axis].extent;
    return !is_unbounded(extent) && ir::extent_limit(extent)->op == ir::Op::Const;
  });
}

bool Structure::is_known(const Axes& axes) const {
  return std::ranges::all_of(axes, [&](size_t axis) {
    const ir::Expr& extent = stage.axes[axis].extent;
    return !is_unbounded(extent) && ir::extent_limit(extent)->range.high <= extents_[axis];
  });
}

Axes Structure::axes_in(const ir::Expr& e) const {
  Axes axes;
  for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
    if (ir::uses(e, stage.axes[axis].var)) axes.push_back(axis);
  }
  return axes;
}

int64_t Structure::stride_in_result(size_t axis) const {
  const ir::Exprs& indices = stage.results[0].indices;
  return indices.empty() ? 0 : ir::Affine(indices.back()).coefficient_of(stage.axes[axis].var);
}

Axes Structure::axes_that_gather(const ir::Expr& read) const {
  const ir::Exprs inner = ir::loads_in(read->args);
  Axes axes = axes_in(read);
  std::erase_if(axes, [&](size_t axis) {
    return std::ranges::none_of(inner, [&](const ir::Expr& e) { return ir::uses(e, stage.axes[axis].var); });
  });
  return axes;
}

bool Structure::has_window(size_t axis) const {
  constexpr int64_t widest_pool = 16;
  const auto overlaps = [&](const ir::Expr& index, size_t point, size_t term) {
    const ir::Expr &point_var = stage.axes[point].var, &term_var = stage.axes[term].var;
    if (index->reads_memory || !ir::uses(index, point_var) || !ir::uses(index, term_var)) return false;
    const int64_t stride = std::abs(ir::Affine(index).coefficient_of(point_var));
    const int64_t step = std::abs(ir::Affine(index).coefficient_of(term_var));
    // Windows that lie side by side count in a plane, as in pooling; further out they are parts of a long
    // sum.
    return stride == 0 || step == 0 || point + 2 == spatial.size() ||
           (point + 1 >= spatial.size() && extents_[term] <= widest_pool) ||
           (stride / step < extents_[term] && step / stride < extents_[point]);
  };
  const bool is_term = contains(reduced, axis);
  return std::ranges::any_of(reads, [&](const Read& read) {
    return std::ranges::any_of(read.indices, [&](const ir::Expr& index) {
      return std::ranges::any_of(is_term ? spatial : reduced, [&](size_t other) {
        return is_term ? overlaps(index, other, axis) : overlaps(index, axis, other);
      });
    });
  });
}

int64_t Structure::stride_of(const Read& read, size_t axis) const {
  return read.indices.empty() ? 0 : ir::Affine(read.indices.back()).coefficient_of(stage.axes[axis].var);
}

bool Structure::has_long_terms() const {
  return std::ranges::any_of(reads, [](const Read& read) { return read.in_terms && read.in_long_loop; });
}

bool Structure::is_local() const {
  constexpr int64_t longest_window = 81, longest_other = 8;
  const bool is_window = std::ranges::any_of(reduced, [&](size_t axis) { return has_window(axis); });
  return is_constant(reduced) &&
         points(reduced) <= (is_window && !has_long_terms() ? longest_window : longest_other);
}

const Read& Structure::read_of(const Tensor& operand) const {
  return *std::ranges::find(reads, operand.buffer(), &Read::buffer);
}

bool Structure::is_large_transpose() const {
  constexpr int64_t fewest_elements = 1 << 20, shortest_row = 16;
  const Read* read = dominant_read();
  return !stage.reducer && read != nullptr && read->contiguous.size() == 1 &&
         read->contiguous[0] != spatial.back() && contains(read->axes, spatial.back()) &&
         points(spatial) >= fewest_elements && extent(spatial.back()) >= shortest_row;
}

const Read* Structure::dominant_read() const {
  const auto bytes = [&](const Read& read) { return points(read.axes) * size_of(read.buffer->dtype); };
  const auto found = std::ranges::max_element(reads, {}, bytes);
  return found == reads.end() ? nullptr : &*found;
}

int64_t Structure::vector_lanes() const {
  const Read* dominant = dominant_read();
  const int64_t streamed = std::max(points(spatial), dominant != nullptr ? points(dominant->axes) : 0);
  int widest = 1;
  for (const Read& read : reads) {
    if (points(read.axes) == streamed) widest = std::max(widest, size_of(read.buffer->dtype));
  }
  for (const ir::Result& result : stage.results) {
    if (points(spatial) == streamed) widest = std::max(widest, size_of(result.buffer->dtype));
  }
  return 16 / widest;
}

int64_t Structure::cost() const {
  int64_t total = 0;
  const auto count = [&](const ir::Expr& e) {
    if (!ir::is_lanewise(e->op) || ir::is_index(e->args.back()) || e->dtype() == bool_) return;
    const bool is_slow = ir::is_library_function(e->op) || e->op == ir::Op::Sqrt || e->op == ir::Op::Div;
    const bool is_free = e->op == ir::Op::Abs || e->op == ir::Op::Neg || e->op == ir::Op::Cast ||
                         e->op == ir::Op::Bitcast || e->op == ir::Op::Select;
    total += ir::is_approximate(e) ? 4 : is_slow ? 10 : is_free ? 0 : 1;
  };
  if (stage.scan) ir::for_each_node(stage.scan->terms, count);
  for (const ir::Expr& term : stage.terms) {
    ir::for_each_node(term, count);
    total += term->op == ir::Op::Mul && ir::is_sum(*stage.reducer) ? 0 : 1;
  }
  if (!stage.reducer) ir::for_each_node(stage.results.back().value, count);
  return total;
}

std::optional<Contraction> as_contraction(const Structure& structure) {
  if (!structure.stage.reducer || ir::ordered_axis(structure.stage) || !structure.is_bounded())
    return std::nullopt;
  // The sets of output axes that the streamed operands lack.
  std::vector<Axes> lacking;
  for (const Read& read : structure.reads) {
    if (!read.in_terms || without(read.axes, structure.spatial).empty()) continue;
    const Axes missing = without(structure.spatial, read.axes);
    if (missing != structure.spatial && std::ranges::count(lacking, missing) == 0) lacking.push_back(missing);
  }
  if (lacking.size() != 2) return std::nullopt;
  Contraction result = {without(lacking[0], lacking[1]), without(lacking[1], lacking[0])};
  for (Axes* side : {&result.rows, &result.columns})
    std::erase_if(*side, [&](size_t axis) { return structure.extent(axis) == 1; });
  const int64_t fewer = std::min(structure.points(result.rows), structure.points(result.columns));
  constexpr int64_t fewest_shared = 8;
  if (fewer < fewest_shared || structure.points(structure.reduced) < 4) return std::nullopt;
  if (result.rows.back() > result.columns.back()) std::swap(result.rows, result.columns);
  result.batch = without(without(structure.spatial, result.rows), result.columns);
  // Data may choose an operand for each problem of a batch.
  for (const Read& read : structure.reads) {
    if (read.in_terms && !without(read.axes, structure.spatial).empty() &&
        !without(structure.axes_that_gather(ir::load(read.buffer, read.indices)), result.batch).empty())
      return std::nullopt;
  }
  return result;
}

bool contains(const Axes& axes, size_t axis) { return std::ranges::count(axes, axis) > 0; }

bool intersect(const Axes& a, const Axes& b) { return std::ranges::find_first_of(a, b) != a.end(); }

Axes without(Axes axes, const Axes& removed) {
  std::erase_if(axes, [&](size_t axis) { return contains(removed, axis); });
  return axes;
}

Axes last(const Axes& axes, size_t count) { return {axes.end() - static_cast<ptrdiff_t>(count), axes.end()}; }

int64_t aligned_lanes(const ir::Expr& row_length, int64_t most) {
  return std::gcd(typical(row_length, {}), most);
}

std::vector<const ir::Stage*> readers_of(const Schedule& schedule, const ir::Stage& stage) {
  const std::vector<ir::Stage>& stages = schedule.plan().stages;
  std::vector<const ir::Stage*> readers;
  for (const ir::Stage& other : std::span(stages).subspan(&stage - stages.data() + 1)) {
    if (ir::reads(other, stage)) readers.push_back(&other);
  }
  return readers;
}

bool is_free_reshape(const ir::Plan& plan, const ir::Stage& stage) {
  const ir::Buffer& view = stage.results[0].buffer;
  return ir::reshaped_by(stage) && !ir::is_in_place(plan, view) &&
         (!ir::must_be_stored(plan, view) || plan.repetitions.empty());
}

bool would_hide_a_transpose(const Schedule& schedule, const ir::Stage& view, const ir::Stage& reader) {
  if (reader.reducer || !is_free(reader) || !is_free_reshape(schedule.plan(), view)) return false;
  const Structure own(schedule, view), crossing(schedule, reader);
  const Read& read = crossing.read_of(own.tensor);
  return !own.spatial.empty() && own.reads[0].unravels({own.spatial.back()}) && !read.contiguous.empty() &&
         contains(read.axes, crossing.spatial.back()) && !contains(read.contiguous, crossing.spatial.back());
}

bool is_free(const ir::Stage& stage) { return !stage.touched && !stage.attachment; }

bool is_movable(const Schedule& schedule, const ir::Stage& stage) {
  const ir::Plan& plan = schedule.plan();
  return is_free(stage) && !stage.is_stored && !ir::ordered_axis(stage) && !ir::scatters(stage) &&
         std::ranges::none_of(stage.results, [&](const ir::Result& result) {
           return ir::must_be_stored(plan, result.buffer) ||
                  std::ranges::count(plan.caches, result.buffer, &ir::Cache::source) > 0;
         });
}

}  // namespace lanewise::dsl
