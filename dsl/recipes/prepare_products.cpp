// Rewrites that bring other spellings of a product to the ones that the recipes tile.
#include <algorithm>

#include "dsl/recipes/matrix_form.h"
#include "dsl/recipes/product_axes.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

class Preparation {
 public:
  Preparation(Schedule& schedule, const Machine& machine, Precision precision, Tensor tensor)
      : s_(schedule), machine_(machine), precision_(precision), tensor_(std::move(tensor)) {}

  void run() {
    if (!serial_reductions(stage()).empty()) {
      attempt(s_, [&] {
        s_.fuse_sums(tensor_);
        return as_matrix_product(s_, current(), machine_, Precision::exact).has_value();
      });
    }
    inline_operands();
    if (ir::has_node(ir::unmasked(stage()).mask, [](const ir::Expr& e) { return e->op == ir::Op::Mod; })) {
      for (const Loop& loop : current().loops(current().reduced)) {
        attempt(s_, [&] {
          s_.compress(loop);
          return true;
        });
      }
    }
    group_rows();
  }

 private:
  [[nodiscard]] const ir::Stage& stage() const { return *ir::producer_of(s_.plan(), tensor_.buffer()); }
  [[nodiscard]] Structure current() const { return {s_, stage()}; }

  /// Reshapes and gathers, which may turn out to be boxes, and weights that are stored in fewer bits.
  [[nodiscard]] bool is_better_inlined(const ir::Stage& operand) const {
    if (!is_movable(s_, operand) || !ir::is_elementwise(operand)) return false;
    const Structure own(s_, operand);
    const auto is_packed = [&](const Read& read) {
      return (is_integer(read.buffer->dtype) || is_float8(read.buffer->dtype)) && read.axes == own.spatial &&
             read.elements * size_of(read.buffer->dtype) <= own.points(own.spatial);
    };
    const ir::Expr& value = operand.results[0].value;
    return value->op == ir::Op::Load ||
           (own.cost() <= 8 && is_float(value->dtype()) && std::ranges::any_of(own.reads, is_packed));
  }

  void inline_operands() {
    std::vector<Tensor> operands;
    for (const ir::Expr& read : ir::loads_in(stage().terms)) {
      const ir::Stage* producer = ir::producer_of(s_.plan(), read->buffer);
      if (producer != nullptr && std::ranges::count(operands, Tensor(read->buffer)) == 0 &&
          is_better_inlined(*producer) && readers_of(s_, *producer).size() == 1)
        operands.emplace_back(read->buffer);
    }
    const bool are_views = std::ranges::all_of(operands, [&](const Tensor& operand) {
      return ir::producer_of(s_.plan(), operand.buffer())->results[0].value->op == ir::Op::Load;
    });
    const auto is_box = [](const Read& read) { return !read.is_gather() && read.unravelled.empty(); };
    attempt(s_, [&] {
      for (const Tensor& operand : operands) s_.compute_inline(operand);
      if (operands.empty()) return false;
      const Structure product = current();
      return as_matrix_product(s_, product, machine_, precision_) ||
             (are_views && as_contraction(product) && std::ranges::all_of(product.reads, is_box));
    });
  }

  /// It pays once several rows share each operand, and its counts have an element for each row and key.
  void group_rows() {
    constexpr int64_t fewest_rows = 4, fewest_shared = 16, most_counts = 1 << 26;
    if (std::ranges::none_of(ir::loads_in(stage().terms),
                             [](const ir::Expr& read) { return !ir::loads_in(read->args).empty(); }))
      return;
    const Structure root = current();
    for (const size_t axis : root.spatial) {
      const std::optional<RowKey> key = key_of_rows(root.stage, axis);
      if (!key || has_hidden_axes(root, axis) || !is_shared_by_rows(root, axis, key->index)) continue;
      const int64_t rows = root.extent(axis) / key->values;
      if (rows < fewest_rows || root.extent(axis) * key->values > most_counts ||
          std::min(root.points(without(root.spatial, {axis})), root.points(root.reduced)) < fewest_shared)
        continue;
      attempt(s_, [&] {
        s_.group_rows(root.loop(axis), static_cast<int>(power_of_two(rows / 2, 16, 128)));
        return true;
      });
      return;
    }
  }

  /// Whether the other operand has the rows and no other axis of its own, so that one row is no matrix
  /// product.
  static bool is_shared_by_rows(const Structure& root, size_t axis, const ir::Expr& key) {
    Axes chosen, others;
    for (const Read& read : root.reads) {
      if (!read.in_terms || without(read.axes, root.spatial).empty()) continue;
      Axes& axes = std::ranges::count(read.indices, key) > 0 ? chosen : others;
      axes.insert(axes.end(), read.axes.begin(), read.axes.end());
    }
    return contains(others, axis) && without(without(others, chosen), root.reduced).empty() &&
           !without(without(chosen, others), root.reduced).empty();
  }

  Schedule& s_;
  const Machine& machine_;
  Precision precision_;
  Tensor tensor_;
};

}  // namespace

void prepare_products(Schedule& schedule, const Machine& machine, Precision precision) {
  for (const Tensor& tensor : schedule.stages()) {
    const ir::Stage* stage = ir::producer_of(schedule.plan(), tensor.buffer());
    if (stage != nullptr && is_free(*stage) && stage->reducer && !ir::ordered_axis(*stage))
      Preparation(schedule, machine, precision, tensor).run();
  }
}

}  // namespace lanewise::dsl
