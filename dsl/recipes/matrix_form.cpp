#include "dsl/recipes/matrix_form.h"

#include <algorithm>

#include "dsl/schedule/stage_edits.h"
#include "ir/affine.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/factors.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using Path = ProductOperand::Path;
using ir::shortest_reduction, ir::shortest_side;

class Reading {
 public:
  Reading(const Schedule& schedule, const Structure& stage) : plan_(schedule.plan()), stage_(stage) {
    form_.depth = stage.reduced.back();
    if (stage.extent(form_.depth) < shortest_reduction)
      form_.depth = std::ranges::max(stage.reduced, {}, [&](size_t axis) { return stage.extent(axis); });
    form_.fuses_reduction = stage.extent(form_.depth) < shortest_reduction;
  }

  std::optional<MatrixForm> run(bool takes_f32) {
    const ir::Exprs terms = bare_terms(stage_.stage);
    for (const ir::Axis& axis : stage_.stage.axes) {
      if (axis.var->range.high == 0) single_[axis.var] = 0;
    }
    form_.sums = std::ssize(terms);
    for (size_t n = 0; n < terms.size(); ++n) {
      std::optional<ir::Factors> factors = factors_of(terms[n], takes_f32);
      if (!ir::sums_element(*stage_.stage.reducer, n) || !factors || !add_product(*factors)) return {};
    }
    // With many taps and channels, even a few filters keep ordinary arithmetic from the memory's speed.
    const bool is_deep_window = stage_.has_window(stage_.reduced.back()) && !form_.fuses_reduction &&
                                stage_.points(stage_.reduced) >= 128;
    const auto [shorter, longer] = std::minmax({stage_.points(form_.rows), stage_.points(form_.columns)});
    if ((is_deep_window ? longer : shorter) < shortest_side) return {};
    // A tile spans an outer axis only where every operand's box can follow.
    for (const ProductOperand& operand : form_.operands) {
      Axes& side = operand.has_rows ? form_.rows : form_.columns;
      const size_t last = side.back();
      // Long rows that TMA can take as they lie are not worth rearranging.
      const int64_t row_bytes = stage_.extent(last) * size_of(operand.tensor.dtype());
      if (operand.path == Path::box && operand.indices.back() == var(last) && row_bytes >= 96 &&
          row_bytes % 16 == 0)
        side = {last};
      std::erase_if(side, [&](size_t axis) {
        const bool follows =
            operand.path == Path::reindexed ||
            (steps_plainly(operand, axis, side) && !ir::uses(operand.indices.back(), var(axis)));
        return axis != last && (!follows || !stage_.is_constant({axis, last}));
      });
    }
    return form_;
  }

 private:
  [[nodiscard]] const ir::Expr& var(size_t axis) const { return stage_.stage.axes[axis].var; }

  std::optional<ir::Factors> factors_of(const ir::Expr& term, bool takes_f32) {
    for (int64_t run = 128; run >= shortest_reduction; run /= 2) {
      const ir::Expr &k = var(form_.depth), in_run = ir::loop_variable("term", run);
      const ir::Substitution parted = {{k, ir::loop_variable("run", k->var->extent) * run + in_run}};
      auto factors = ir::exact_factors(
          term, [&](const ir::Expr& e) { return ir::uses(ir::substitute(e, parted), in_run); });
      if (factors && factors->scale.defined()) {
        if (form_.fuses_reduction) return {};
        form_.scaled_terms = form_.scaled_terms == 0 ? run : std::min(form_.scaled_terms, run);
      }
      if (factors) return factors;
    }
    const auto is_wide = [](const ir::Expr& factor) { return ir::before_widening(factor)->dtype() == f32; };
    if (!takes_f32 || term->op != ir::Op::Mul || !std::ranges::all_of(term->args, is_wide)) return {};
    return ir::Factors{term->args[0], term->args[1]};
  }

  [[nodiscard]] ir::Expr largest_read(const ir::Expr& value) const {
    return std::ranges::max(ir::loads_in(value), {}, [&](const ir::Expr& e) {
      return std::tuple(ir::uses(e, var(form_.depth)), stage_.axes_in(e).size(),
                        stage_.read_of(Tensor(e->buffer)).elements);
    });
  }

  bool add_product(ir::Factors factors) {
    const auto own_axes = [&](const ir::Expr& factor, const ir::Expr& other) {
      Axes axes = without(without(stage_.axes_in(factor), stage_.axes_in(other)), stage_.reduced);
      std::erase_if(axes, [&](size_t axis) { return stage_.extent(axis) == 1; });
      // A tile's rows are consecutive only in the order of the tensor's dimensions.
      const ir::Expr read = largest_read(factor);
      std::ranges::stable_sort(axes, {}, [&](size_t axis) {
        return std::ranges::find_if(read->args,
                                    [&](const ir::Expr& index) { return ir::uses(index, var(axis)); });
      });
      return axes;
    };
    if (!factors.a->reads_memory || !factors.b->reads_memory) return false;
    Axes rows = own_axes(factors.a, factors.b), columns = own_axes(factors.b, factors.a);
    if (rows.empty() || columns.empty()) return false;
    if (stage_.is_along_result(rows.back()) ||
        (rows.back() > columns.back() && !stage_.is_along_result(columns.back()))) {
      std::swap(rows, columns);
      std::swap(factors.a, factors.b);
    }
    if (!form_.operands.empty() &&
        (rows != form_.rows || columns != form_.columns || factors.a->dtype() != form_.type))
      return false;
    form_.rows = rows;
    form_.columns = columns;
    form_.type = factors.a->dtype();
    return add_operand(factors.a, true) && add_operand(factors.b, false);
  }

  /// Whether the axis moves one index by one element, and no other axis of a tile moves that index.
  [[nodiscard]] bool steps_plainly(const ProductOperand& operand, size_t axis, const Axes& side) const {
    const auto uses_it = [&](const ir::Expr& index) { return ir::uses(index, var(axis)); };
    if (std::ranges::count_if(operand.indices, uses_it) != 1) return false;
    const ir::Expr rest = *std::ranges::find_if(operand.indices, uses_it) - var(axis);
    return !uses_it(rest) && !ir::uses(rest, var(form_.depth)) && !ir::uses(rest, var(side.back()));
  }

  bool add_operand(ir::Expr value, bool has_rows) {
    if (plan_.only_pads_with_zeros(value)) value = ir::Expr(value->args[1]);
    const auto is_too_long = [](const ir::Expr& e) {
      return e->op == ir::Op::Reduce || e->op == ir::Op::Print;
    };
    if (ir::has_node(value, is_too_long) || !ir::uses(value, var(form_.depth))) return false;
    const ir::Expr read = largest_read(value);
    ProductOperand operand = {Tensor(read->buffer), ir::substitute(read->indices(), single_),
                              stage_.axes_in(value), Path::reindexed, has_rows};
    const Axes& side = has_rows ? form_.rows : form_.columns;
    const Axes gathering = stage_.axes_that_gather(read);
    const bool is_box =
        !form_.fuses_reduction && !intersect(gathering, side) && !contains(gathering, form_.depth);
    if (is_box && value == read && steps_plainly(operand, side.back(), side) &&
        steps_plainly(operand, form_.depth, side))
      operand.path = Path::box;
    const bool is_packed = is_integer(read->dtype()) || is_float8(read->dtype());
    if (is_box && value != read && is_packed && !stage_.has_window(side.back()))
      operand.path = Path::unpacked;
    const auto is_same = [&](const ProductOperand& other) {
      return other.tensor == operand.tensor && other.indices == operand.indices &&
             other.path != Path::reindexed;
    };
    if (std::ranges::none_of(form_.operands, is_same) && seen_.insert(value).second)
      form_.operands.push_back(operand);
    return true;
  }

  ir::PlanIndex plan_;
  const Structure& stage_;
  MatrixForm form_;
  ir::ExprSet seen_;
  ir::Substitution single_;  // the axes with one point
};

}  // namespace

bool MatrixForm::unpacks(bool rows_side) const {
  return std::ranges::any_of(operands, [&](const ProductOperand& operand) {
    return operand.path == Path::unpacked && operand.has_rows == rows_side;
  });
}

std::optional<MatrixForm> as_matrix_product(const Schedule& schedule, const Structure& stage,
                                            const Machine& machine, Precision precision) {
  if (!machine.costs.matrix_product.is_worthwhile || !stage.stage.reducer || ir::ordered_axis(stage.stage) ||
      !stage.is_bounded() || stage.points(stage.reduced) < shortest_reduction)
    return {};
  // Exact instructions have the peak of ordinary arithmetic, whose windows are free of bank conflicts.
  const bool prefers_arithmetic = precision != Precision::split && ir::takes_f32(machine, Precision::exact) &&
                                  std::ranges::any_of(stage.reduced, [&](size_t axis) {
                                    return stage.has_window(axis) && stage.extent(axis) > 1;
                                  });
  std::optional<MatrixForm> form =
      Reading(schedule, stage).run(ir::takes_f32(machine, precision) && !prefers_arithmetic);
  if (!form || form->type == f32) return form;
  return ir::has_instruction(machine, ir::instruction_type(machine, form->type, ir::Scope::wave),
                             ir::Scope::wave)
             ? form
             : std::nullopt;
}

}  // namespace lanewise::dsl
