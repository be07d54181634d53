#include <fmt/format.h>

#include <algorithm>

#include "codegen/lower/passes.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/contraction.h"
#include "ir/plan/cooperation.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

bool gives_an_index(const Expr& read, const Exprs& reads) {
  return std::ranges::any_of(reads, [&](const Expr& other) {
    return std::ranges::any_of(other->indices(), [&](const Expr& index) {
      return has_node(index, [&](const Expr& e) { return e == read; });
    });
  });
}

class Explanation {
 public:
  Explanation(const Stage& stage, const Machine& machine) : stage_(stage), machine_(machine) {}

  /// Nothing, unless the stage sums a product of matrices whose elements the machine's units can take.
  [[nodiscard]] std::optional<FallBack> of_term(size_t n) const {
    const Expr term = unmasked(stage_).values[n];
    if (stage_.reducer->combined[n]->op != Op::Add ||
        points_where([](const Axis& axis) { return axis.kind == AxisKind::reduction; }) < shortest_reduction)
      return std::nullopt;
    Exprs factors = leaves_of_product(term);
    std::erase_if(factors, [&](const Expr& factor) { return !reads_narrow_data(factor); });
    const auto a = std::ranges::find_if(factors, [&](const Expr& first) {
      return std::ranges::any_of(factors, [&](const Expr& second) {
        return &first != &second && is_shared_by(first, second) && is_shared_by(second, first);
      });
    });
    if (a == factors.end()) return std::nullopt;
    const auto [cause, advice] = cause_of(term);
    return FallBack{FallBack::Lost::matrix_units, stage_.name, cause, advice};
  }

 private:
  [[nodiscard]] int64_t points_where(const std::function<bool(const Axis&)>& counts) const {
    int64_t points = 1;
    for (const Axis& axis : stage_.axes)
      points = std::min(points * (counts(axis) ? std::min(axis.extent->range.high, shortest_reduction) : 1),
                        shortest_reduction);
    return points;
  }

  [[nodiscard]] bool is_matrix_type(DType type) const {
    return type != f32 &&
           has_instruction(machine_, instruction_type(machine_, type, Scope::wave), Scope::wave);
  }

  [[nodiscard]] bool reads_narrow_data(const Expr& factor) const {
    return factor->reads_memory &&
           has_node(factor, [&](const Expr& e) { return is_matrix_type(e->dtype()); });
  }

  /// Whether many results use each element of `factor`, along axes that `other` walks.
  [[nodiscard]] bool is_shared_by(const Expr& factor, const Expr& other) const {
    const auto decides_the_place = [](const Expr& value, const Expr& var) {
      const Exprs reads = loads_in(value);
      return std::ranges::any_of(reads, [&](const Expr& read) {
        return !gives_an_index(read, reads) && std::ranges::any_of(read->indices(), [&](const Expr& index) {
          return !index->reads_memory && uses(index, var);
        });
      });
    };
    return points_where([&](const Axis& axis) {
             return axis.kind == AxisKind::parallel && uses(other, axis.var) &&
                    !decides_the_place(before_widening(factor), axis.var);
           }) >= shortest_side;
  }

  [[nodiscard]] std::pair<std::string, std::string> cause_of(const Expr& term) const {
    if (ordered_axis(stage_)) return {"it is a recurrence", "Give the product a compute of its own."};
    const auto is_plain_sum = [](const Expr& combined) { return combined->op == Op::Add; };
    if (!std::ranges::all_of(stage_.reducer->combined, is_plain_sum))
      return {"it has other reductions in one stage", "Give the sum a compute of its own."};
    if (exact_factors(term, [](const Expr& factor) { return factor->reads_memory; }))
      return {"its schedule does not tensorize it",
              "tensorize a tile of it, and reindex an operand that is no box."};
    const DType a = before_widening(term->args[0])->dtype(), b = before_widening(term->args[1])->dtype();
    if (!is_matrix_type(a) || !is_matrix_type(b)) {
      return {fmt::format("its factor {} is {}", to_string(term->args[is_matrix_type(a) ? 1 : 0]),
                          name_of(is_matrix_type(a) ? b : a)),
              "Move a scale out of the sum, or cast the factor to the type of the other."};
    }
    return {fmt::format("one factor is {} and the other {}", name_of(a), name_of(b)), "Cast one of them."};
  }

  const Stage& stage_;
  const Machine& machine_;
};

}  // namespace

std::vector<FallBack> explain_matrix_units(const PlanIndex& plan, const Stage& root, const Machine& machine) {
  std::vector<FallBack> found;
  if (!machine.costs.matrix_product.is_worthwhile) return found;
  for (const Stage* stage : stages_in_launch(plan, root)) {
    if (is_tensorized(*stage) && stage->totals[0]->dtype() == f32 && !machine.flushing_target.empty()) {
      found.push_back(
          {FallBack::Lost::narrow_operands, stage->name,
           fmt::format("the 16-bit ones of {} flush subnormals", machine.name),
           fmt::format("If that does no harm to your data, build for {}.", machine.flushing_target)});
    }
    for (size_t n = 0; n < stage->terms.size() && !is_tensorized(*stage); ++n) {
      const std::optional<FallBack> lost = Explanation(*stage, machine).of_term(n);
      if (!lost) continue;
      found.push_back(*lost);
      break;
    }
  }
  return found;
}

}  // namespace lanewise::codegen
