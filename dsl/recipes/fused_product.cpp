#include "dsl/recipes/fused_product.h"

#include <algorithm>
#include <numeric>

#include "dsl/schedule/stage_edits.h"
#include "ir/bounds.h"
#include "ir/nest/contraction.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// The longest run of `var` throughout which none of `reads` moves; 1 if there is none.
int64_t run_without_change(const ir::Exprs& reads, const ir::Expr& var) {
  int64_t run = 0;
  for (const ir::Expr& read : reads) {
    ir::for_each_node(read, [&](const ir::Expr& e) {
      if (e->op == ir::Op::Div && e->args[0] == var)
        run = std::gcd(run, ir::as_integer(e->args[1]).value_or(1));
    });
  }
  if (run < 2) return 1;
  const ir::Expr inner = ir::loop_variable("inner", run);
  const ir::Substitution split = {
      {var, ir::loop_variable("outer", ir::ceil_div(var->var->extent, run)) * run + inner}};
  return std::ranges::none_of(ir::substitute(reads, split),
                              [&](const ir::Expr& read) { return ir::uses(read, inner); })
             ? run
             : 1;
}

/// Whether `index` reads a table at a place that changes with `var`.
bool is_looked_up(const ir::Expr& index, const ir::Expr& var) {
  return std::ranges::any_of(ir::loads_in(index),
                             [&](const ir::Expr& entry) { return ir::uses(entry, var); });
}

/// The factors of a product, or the two sides of a distance such as (x - c)^2, which only threads can sum.
std::optional<std::array<ir::Expr, 2>> sides_of(const ir::Stage& stage) {
  auto factors = factors_of(stage);
  if (!factors || (*factors)[0] != (*factors)[1] || (*factors)[0]->op != ir::Op::Sub) return factors;
  return std::array{(*factors)[0]->args[0], (*factors)[0]->args[1]};
}

class Finder {
 public:
  Finder(const Schedule& schedule, const Structure& root) : schedule_(schedule), root_(root) {}

  std::optional<FusedProduct> run(const Tensor& scores) {
    const auto first = std::ranges::find(root_.reads, scores.buffer(), &Read::buffer);
    if (first == root_.reads.end()) return std::nullopt;
    for (const Read& read : root_.reads) {
      const ir::Stage* stage = ir::producer_of(schedule_.plan(), read.buffer);
      const bool is_scores = stage != nullptr && read.axes == first->axes &&
                             std::ranges::count(read.indices, key_) == 1 &&
                             may_be_scores(schedule_, *stage) && has_one_streamed_side(*stage, read);
      if (is_scores ? !add_scores(*stage, read) : read.buffer == first->buffer) return std::nullopt;
    }
    if (!add_values()) return std::nullopt;
    find_rows();
    found_.has_running_maximum = std::ranges::any_of(root_.stage.companions, &ir::Companion::is_running);
    return found_;
  }

 private:
  static ir::Exprs factors_at(const ir::Stage& scores, const Read& read) {
    return ir::substitute(*sides_of(scores), ir::zip(scores.results[0].indices, read.indices));
  }

  [[nodiscard]] bool has_one_streamed_side(const ir::Stage& scores, const Read& read) const {
    const ir::Exprs factors = factors_at(scores, read);
    return ir::uses(factors[0], key_) != ir::uses(factors[1], key_);
  }

  void add_operands(const ir::Expr& factor, const ir::Expr& summed) {
    for (const ir::Expr& read : ir::loads_in(factor)) {
      const auto indices = read->indices();
      const size_t dimension =
          std::ranges::find_if(indices,
                               [&](const ir::Expr& index) {
                                 return ir::uses(index, summed) && !is_looked_up(index, summed);
                               }) -
          indices.begin();
      const bool is_streamed = ir::uses(factor, key_);
      if (is_streamed) streamed_.push_back(read);
      if (dimension == indices.size() ||
          (summed == key_ && !ir::uses(read, root_.stage.axes[*found_.values].var)))
        continue;
      for (const ir::Expr& index : indices) {
        if (is_looked_up(index, key_)) found_.page = std::gcd(found_.page, run_without_change({index}, key_));
      }
      const ir::Expr along_row = summed == key_ ? root_.stage.axes[*found_.values].var : summed;
      if (rows_read_.insert(ir::substitute(read, {{along_row, 0}})).second)
        add_operand({Tensor(read->buffer), is_streamed, dimension});
    }
  }

  /// A tensor is cached at one loop, so all its parts are streamed if one is.
  void add_operand(FusedProduct::Operand operand) {
    for (FusedProduct::Operand& other : found_.operands) {
      if (other.tensor == operand.tensor) other.is_streamed = operand.is_streamed |= other.is_streamed;
    }
    found_.operands.push_back(std::move(operand));
  }

  bool add_scores(const ir::Stage& stage, const Read& read) {
    const Tensor tensor(read.buffer);
    if (!read.in_terms || read.is_gather() ||
        std::ranges::count(found_.scores, tensor, &FusedProduct::Scores::tensor) > 0)
      return false;
    found_.scores.push_back(
        {tensor, static_cast<size_t>(std::ranges::find(read.indices, key_) - read.indices.begin())});
    const ir::Exprs factors = factors_at(stage, read);
    for (const ir::Expr& factor : factors) add_operands(factor, stage.axes.back().var);
    const Structure own(schedule_, stage);
    found_.depth = std::max(found_.depth, own.points(own.reduced));
    found_.type = ir::before_widening(factors[0])->dtype();
    unscored_ = without(unscored_, read.axes);
    return true;
  }

  /// A second product has an axis that the scores lack.
  bool add_values() {
    std::erase_if(unscored_, [&](size_t axis) { return root_.extent(axis) == 1; });
    if (unscored_.empty()) return true;
    if (unscored_.size() > 1 || !root_.is_constant(unscored_)) return false;
    found_.values = unscored_[0];
    found_.width = root_.extent(unscored_[0]);
    for (const ir::Expr& term : ir::all_terms(root_.stage)) {
      if (!ir::uses(term, root_.stage.axes[unscored_[0]].var)) continue;
      ++found_.products;
      for (const ir::Expr& read : ir::loads_in(term)) {
        if (ir::uses(read, key_) && ir::uses(read, root_.stage.axes[unscored_[0]].var))
          add_operands(read, key_);
      }
    }
    const auto is_wide = [](const ir::Expr& factor) { return ir::before_widening(factor)->dtype() == f32; };
    if (const auto factors = factors_of(root_.stage))
      found_.has_wide_weights = std::ranges::any_of(*factors, is_wide);
    return found_.products > 0;
  }

  void find_rows() {
    for (const size_t axis : root_.spatial) {
      const ir::Expr& var = root_.stage.axes[axis].var;
      if (axis == found_.values || root_.extent(axis) == 1) continue;
      if (std::ranges::none_of(streamed_, [&](const ir::Expr& read) { return ir::uses(read, var); })) {
        found_.rows.push_back({axis, root_.extent(axis)});
      } else if (const int64_t run = run_without_change(streamed_, var); run > 1) {
        found_.rows.push_back({axis, run, true});
      }
    }
    std::ranges::sort(found_.rows, {}, [](const auto& rows) { return std::pair(rows.extent, rows.axis); });
  }

  const Schedule& schedule_;
  const Structure& root_;
  ir::Expr key_ = root_.stage.axes.back().var;
  Axes unscored_ = root_.spatial;
  ir::Exprs streamed_;
  ir::ExprSet rows_read_;
  FusedProduct found_;
};

}  // namespace

std::optional<std::array<ir::Expr, 2>> factors_of(const ir::Stage& stage) {
  if (!stage.reducer || !ir::is_sum(*stage.reducer) || !is_float(stage.totals[0]->dtype()))
    return std::nullopt;
  const ir::Expr term = bare_terms(stage)[0];
  return term->op == ir::Op::Mul ? std::optional(std::array{term->args[0], term->args[1]}) : std::nullopt;
}

bool may_be_scores(const Schedule& schedule, const ir::Stage& stage) {
  constexpr int64_t shallowest = 8;
  const ir::Axis* depth = stage.axes.size() == ir::rank_of(stage) + 1 ? &stage.axes.back() : nullptr;
  return depth != nullptr && ir::only_of_sizes(depth->extent) && depth->extent->range.high >= shallowest &&
         stage.results.size() == 1 && stage.companions.empty() && is_movable(schedule, stage) &&
         factors_of(stage);
}

std::optional<FusedProduct> as_fused_product(const Schedule& schedule, const Structure& root,
                                             const Tensor& scores) {
  if (root.reduced.empty() || !root.is_bounded() || ir::ordered_axis(root.stage)) return std::nullopt;
  return Finder(schedule, root).run(scores);
}

}  // namespace lanewise::dsl
