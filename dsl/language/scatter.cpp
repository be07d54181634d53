// A stage can write places that are known to differ, or combine into them by atomics where the order cannot
// matter. Any other scatter is brought to the first kind: by finding the last point of each place, or by
// sorting the points and reducing each run of one place.
#include "dsl/language/scatter.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "dsl/language/promotion.h"
#include "dsl/language/read_checks.h"
#include "dsl/language/scan.h"
#include "dsl/language/sorting.h"
#include "dsl/language/writes.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using dsl::Writes;
using ir::Op;

std::optional<Op> operation_named(const std::string& combine, const Tensor& base, const std::string& name) {
  const std::map<std::string, std::optional<Op>> known = {
      {"set", std::nullopt}, {"sum", Op::Add}, {"max", Op::Max}, {"min", Op::Min}};
  if (!known.contains(combine))
    throw DefinitionError(fmt::format(
        R"({} cannot combine by '{}'; a scatter takes "set", "sum", "max" or "min")", name, combine));
  if (combine == "sum" && base.dtype() == bool_)
    throw DefinitionError(fmt::format(
        R"({} cannot sum into {}, which is bool; use "max", or an integer base)", name, base.name()));
  return known.at(combine);
}

/// On axes of its own, each as long as it can ever be.
Writes on_own_axes(Writes writes, const ReduceAxes& axes, const std::string& name) {
  if (axes.size() > ir::limits::rank)
    throw DefinitionError(
        fmt::format("{} has {} axes, past the limit of {}", name, axes.size(), ir::limits::rank));
  ir::Substitution own;
  ir::Exprs extents;
  for (const ReduceAxis& axis : axes) {
    const std::string& label = axis.node()->var->name;
    const std::optional<ir::Expr> largest = ir::largest_extent(axis.extent());
    if (!largest) {
      throw DefinitionError(
          fmt::format("{} runs over {}, whose extent {} depends on data; bound it with minimum()", name,
                      label, ir::brief(axis.extent())));
    }
    writes.axes.push_back(ir::loop_variable(label, extents.emplace_back(*largest)));
    if (!own.emplace(axis.node(), writes.axes.back()).second)
      throw DefinitionError(fmt::format("{} is given the axis {} twice", name, label));
    if (*largest != axis.extent()) writes.mask = writes.mask && ir::lt(writes.axes.back(), axis.extent());
  }
  if (ir::has_too_many_elements(extents))
    throw DefinitionError(fmt::format("{} has {} points, past the limit of {}", name, ir::to_string(extents),
                                      ir::limits::extent));
  return {writes.axes, ir::substitute(writes.indices, own), ir::substitute(writes.value, own),
          ir::substitute(writes.mask, own)};
}

ir::Exprs extents_of(const ir::Exprs& axes) {
  ir::Exprs extents;
  for (const ir::Expr& axis : axes) extents.push_back(axis->var->extent);
  return extents;
}

/// `a` and `b` combined in the type of `a`, by way of f32 if that only stores.
ir::Expr combined(Op op, const ir::Expr& a, const ir::Expr& b) {
  const DType type = is_storage_float(a->dtype()) ? f32 : a->dtype();
  return ir::cast(a->dtype(), ir::simple_reducer(op, type)->combine(ir::Exprs{ir::cast(type, a)},
                                                                    ir::Exprs{ir::cast(type, b)})[0]);
}

/// Writes that may meet. An axis that is only ever a whole index, as a row's columns are, cannot cause that.
/// The other axes number the points, and the other dimensions their keys.
class Collisions {
 public:
  Collisions(const Tensor& base, Writes writes, std::string name)
      : base_(base), writes_(std::move(writes)), name_(std::move(name)) {
    for (const ir::Expr& axis : writes_.axes) {
      const auto uses_it = [&](const ir::Expr& e) { return ir::uses(e, axis); };
      const bool passes = std::ranges::count(writes_.indices, axis) == 1 &&
                          std::ranges::count_if(writes_.indices, uses_it) == 1 && !uses_it(writes_.mask);
      (passes ? columns_ : points_).push_back(axis);
    }
    ir::Exprs key;
    for (size_t d = 0; d < writes_.indices.size(); ++d) {
      if (std::ranges::count(columns_, writes_.indices[d]) > 0) continue;
      key.push_back(writes_.indices[d]);
      key_shape_.push_back(base.buffer()->shape[d]);
    }
    count_ = ir::product(extents_of(points_));
    masked_ = ir::product(key_shape_);
    number_ = ir::Layout::dense(extents_of(points_)).offset_of(points_);
    key_ = ir::Layout::dense(key_shape_).offset_of(key);
  }

  /// Only the last point of each key writes.
  [[nodiscard]] Writes last_of_each() const {
    constexpr int64_t most_compared = 1024;
    Writes last = writes_;
    if (count_->range.high <= most_compared) {
      const Tensor all = keys();
      const ReduceAxis later = reduce_axis(Expr(count_), "later");
      const Tensor is_hidden = compute(
          {Expr(count_)}, [&](Expr p) { return reduce_max(later > p && all(0, later) == all(0, p), later); },
          name_ + "_is_hidden");
      last.mask = last.mask && !ir::load(is_hidden.buffer(), {number_});
      return last;
    }
    const DType type = dsl::type_holding(count_, i32, i64);
    const Tensor none = compute({Expr(masked_)}, [&](Expr) { return cast(-1, type); }, name_ + "_none");
    const Tensor winner =
        dsl::define_writes({{name_ + "_winner"}}, {masked_}, none,
                           {points_, {key_}, ir::cast(type, number_), writes_.mask}, Op::Max);
    const ir::Expr found = ir::select(last.mask, ir::load(winner.buffer(), {key_}), ir::zero({type}));
    last.mask = last.mask && ir::eq(found, ir::cast(type, number_));
    return last;
  }

  /// A stable sort brings each key's points together. A scan then totals each run, whatever their lengths,
  /// and the last point of a run writes it.
  [[nodiscard]] Writes total_of_each(Op op) const {
    ir::Expr digits = 1;
    for (int bits = dsl::digit_bits; bits < 60; bits += dsl::digit_bits)
      digits = digits + ir::select(ir::le(int64_t{1} << bits, masked_), 1, 0);
    const dsl::Sorted sorted = dsl::sort_rows(keys(), Expr(digits), name_);
    const auto key_at = [&](const ir::Expr& p) { return ir::load(sorted.keys.buffer(), {0, p}); };
    const auto counts = [&](const ir::Expr& p) {
      return ir::lt(key_at(p), ir::cast(sorted.keys.dtype(), masked_));
    };
    const auto differs = [&](const ir::Expr& p, const ir::Expr& other) {
      return ir::select(ir::le(0, other) && ir::lt(other, count_), ir::ne(key_at(p), key_at(other)),
                        ir::boolean(true));
    };

    ir::Exprs shape = extents_of(columns_);
    shape.insert(shape.begin(), count_);
    ir::Definition runs =
        dsl::start_definition(shape, Names(std::vector{name_ + "_starts_run", name_ + "_run"}));
    const DType type = is_storage_float(base_.dtype()) ? f32 : base_.dtype();
    const ir::ReducerRef plain = ir::simple_reducer(op, type);
    ir::Substitution point = ir::zip(
        points_,
        ir::unravelled(ir::index_below(count_, ir::load(sorted.positions.buffer(), {0, runs.axes[0]})),
                       extents_of(points_)));
    point.merge(ir::zip(columns_, std::span(runs.axes).subspan(1)));
    runs.values = {differs(runs.axes[0], runs.axes[0] - 1),
                   ir::select(counts(runs.axes[0]), ir::cast(type, ir::substitute(writes_.value, point)),
                              plain->identity[0])};
    runs.ordered_axis = 0;
    runs.scan = ir::segmented_reducer(*plain);
    const Tensor totals = dsl::define_proved(shape, std::move(runs))[1];

    const ir::Expr p = ir::loop_variable(points_[0]->var->name, count_);
    Writes ends = {columns_, writes_.indices, {}, counts(p) && differs(p, p + 1)};
    ends.axes.insert(ends.axes.begin(), p);
    const ir::Exprs key = ir::unravelled(ir::index_below(masked_, key_at(p)), key_shape_);
    auto coordinate = key.begin();
    for (ir::Expr& index : ends.indices)
      index = std::ranges::count(columns_, index) > 0 ? index : *coordinate++;
    ends.value = combined(op, ir::load(base_.buffer(), ends.indices), ir::load(totals.buffer(), ends.axes));
    return ends;
  }

 private:
  /// As one row. A masked point has a key past all others.
  [[nodiscard]] Tensor keys() const {
    const ir::Exprs shape = {1, count_};
    ir::Definition keys = dsl::start_definition(shape, Names(name_ + "_key"));
    const DType type = dsl::type_holding(masked_, u32, u64);
    keys.values = {ir::substitute(ir::select(writes_.mask, ir::cast(type, key_), ir::cast(type, masked_)),
                                  ir::zip(points_, ir::unravelled(keys.axes[1], extents_of(points_))))};
    return dsl::define_proved(shape, std::move(keys))[0];
  }

  const Tensor& base_;
  Writes writes_;
  std::string name_;
  ir::Exprs points_, columns_, key_shape_;
  ir::Expr count_, number_;  // of the points, and of one
  ir::Expr masked_, key_;    // likewise for keys
};

Tensor define_scatter(const Tensor& base, Writes writes, std::optional<Op> op, const std::string& name) {
  const ir::Exprs& shape = base.buffer()->shape;
  const DType type = base.dtype();
  // As it was written, for the checks that every definition has.
  const Tensor as_written = dsl::define_writes({{name}}, shape, base, writes);
  ir::Definition definition = {.names = {name},
                               .requirements = as_written.buffer()->definition->requirements};
  const auto [proved, have_distinct_places] = dsl::for_proofs(writes);
  definition.axes = proved.axes;
  const ir::Buffer written = ir::make_buffer({.name = name, .dtype = type, .shape = shape});
  dsl::check_scatter(name, definition, proved.mask, writes.value, ir::load(written, proved.indices));

  if (have_distinct_places) {
    if (op) writes.value = combined(*op, ir::load(base.buffer(), writes.indices), writes.value);
    return dsl::define_writes(definition, shape, base, writes);
  }
  if (op && size_of(type) >= 4 && (op != Op::Add || !is_float(type)))
    return dsl::define_writes(definition, shape, base, writes, op);
  const Collisions collisions(base, writes, name);
  return dsl::define_writes(definition, shape, base,
                            op ? collisions.total_of_each(*op) : collisions.last_of_each());
}

}  // namespace

Tensor scatter(const Tensor& base, const Indices& indices, const Expr& value, const ReduceAxes& axes,
               const std::string& name, const ScatterOptions& options) {
  const std::optional<Op> op = operation_named(options.combine, base, name);
  if (indices.size() != base.shape().size()) {
    throw DefinitionError(fmt::format("{} has {} dimensions, but {} gives {} indices for it", base.name(),
                                      base.shape().size(), name, indices.size()));
  }
  const ir::Expr place = base.at(indices).node();
  const bool sums_in_f32 = op == Op::Add && is_storage_float(base.dtype());
  Writes writes = {.indices = {place->indices().begin(), place->indices().end()},
                   .value = dsl::element_for(name, sums_in_f32 ? f32 : base.dtype(), value),
                   .mask = axes.where(options.where).mask()};
  writes = on_own_axes(writes, axes, name);
  // A masked point runs no loop over data, and prints nothing.
  if (ir::has_node(writes.value, [](const ir::Expr& e) { return e->op == Op::Reduce || e->op == Op::Print; }))
    writes.value = ir::select(writes.mask, writes.value, ir::zero(writes.value->type));
  return ir::with_large_stack([&] { return define_scatter(base, writes, op, name); });
}

}  // namespace lanewise
