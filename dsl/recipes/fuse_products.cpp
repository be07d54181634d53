// Brings each spelling of a fused product to one form: a stage of scores, and reductions that read it
// directly. Those along the same side then share one stage, and each other such stage gets scores of its own.
#include <algorithm>

#include "dsl/recipes/fused_product.h"
#include "dsl/schedule/staging.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// Whether it is a product of which one factor changes with the stage's own reduction, and the other not.
bool is_scores_in_terms(const ir::Stage& stage, const ir::Expr& reduction) {
  const ir::Reduction parts = ir::reduction_of(reduction);
  if (!stage.reducer || parts.axes.size() != 1 || !is_long(reduction)) return false;
  ir::Stage product = {.axes = {{parts.axes[0], parts.extents[0], ir::AxisKind::reduction}},
                       .reducer = parts.reducer,
                       .terms = parts.values};
  for (const ir::Expr& term : parts.values) product.totals.push_back(ir::variable("total", term->type));
  const auto factors = factors_of(product);
  return factors &&
         ir::uses((*factors)[0], stage.axes.back().var) != ir::uses((*factors)[1], stage.axes.back().var);
}

class Fusion {
 public:
  Fusion(Schedule& schedule, const Machine& machine, Knobs& knobs, Precision precision)
      : s_(schedule), machine_(machine), knobs_(knobs), precision_(precision) {}

  bool run() {
    bool has_fused = false;
    for (const Tensor& tensor : s_.stages()) {
      const ir::Stage* stage = ir::producer_of(s_.plan(), tensor.buffer());
      if (stage == nullptr || !is_free(*stage) || !stage->reducer) continue;
      const bool holds_scores = scores_in_terms(*stage) >= 0;
      if (holds_scores || may_be_scores(s_, *stage))
        has_fused |= attempt(s_, [&] { return fuse(holds_scores ? extract_scores(tensor) : tensor); });
    }
    return has_fused;
  }

 private:
  [[nodiscard]] const ir::Stage& stage_of(const Tensor& tensor) const {
    return *ir::producer_of(s_.plan(), tensor.buffer());
  }

  [[nodiscard]] std::vector<Tensor> readers(const Tensor& tensor) const {
    std::vector<Tensor> found;
    for (const ir::Stage* reader : readers_of(s_, stage_of(tensor)))
      found.emplace_back(reader->results[0].buffer);
    return found;
  }

  static int scores_in_terms(const ir::Stage& stage) {
    const ir::Exprs reductions = serial_reductions(stage);
    const auto found =
        std::ranges::find_if(reductions, [&](const ir::Expr& e) { return is_scores_in_terms(stage, e); });
    return found == reductions.end() ? -1 : static_cast<int>(found - reductions.begin());
  }

  /// Other stages that hold the same scores come to read them too.
  Tensor extract_scores(const Tensor& tensor) {
    const Tensor scores = s_.extract_reduction(tensor, scores_in_terms(stage_of(tensor)));
    for (const Tensor& other : s_.stages()) {
      const auto reads_the_same = [&] {
        const int number = is_free(stage_of(other)) ? scores_in_terms(stage_of(other)) : -1;
        return number >= 0 && s_.extract_reduction(other, number) == scores;
      };
      while (scores_in_terms(stage_of(other)) >= 0 && attempt(s_, reads_the_same)) {
      }
    }
    return scores;
  }

  /// Formulas of the scores go into the reductions that read them. Returns false if one must be stored.
  bool inline_formulas(const Tensor& scores) {
    for (;;) {
      const std::vector<Tensor> all = readers(scores);
      const auto formula = std::ranges::find_if(all, [&](const Tensor& reader) {
        return ir::is_elementwise(stage_of(reader)) &&
               typical_elements(reader.buffer()) >= typical_elements(scores.buffer());
      });
      if (formula == all.end())
        return std::ranges::all_of(all, [&](const Tensor& reader) { return is_free(stage_of(reader)); });
      if (!is_movable(s_, stage_of(*formula))) return false;
      s_.compute_inline(*formula);
    }
  }

  /// A stage that only moves data would keep TMA from the tensor behind it.
  void inline_views(const Tensor& reader) {
    for (const ir::Expr& read : ir::loads_in(stage_of(reader))) {
      const ir::Stage* view = ir::producer_of(s_.plan(), read->buffer);
      if (view == nullptr || !ir::is_elementwise(*view) || !is_movable(s_, *view) ||
          view->results[0].value->op != ir::Op::Load)
        continue;
      s_.compute_inline(Tensor(read->buffer));
      return inline_views(reader);
    }
  }

  /// Masks and biases, whose stages would be as large as the scores, go into the reductions too.
  void inline_beside(const Tensor& reader) {
    const ir::Exprs reads = ir::loads_in(stage_of(reader));
    const std::optional<FusedProduct> product = product_of(reader);
    for (const ir::Expr& read : reads) {
      const ir::Stage* formula = ir::producer_of(s_.plan(), read->buffer);
      if (formula == nullptr || !ir::is_elementwise(*formula) || !is_movable(s_, *formula) || !product ||
          !ir::uses(read, stage_of(reader).axes.back().var) ||
          std::ranges::count(product->operands, Tensor(read->buffer), &FusedProduct::Operand::tensor) > 0)
        continue;
      s_.compute_inline(Tensor(read->buffer));
      return inline_beside(reader);
    }
  }

  /// Elementwise stages that follow it join it. Returns the tensor by which it is then known.
  Tensor take_epilogues(Tensor host) {
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      const ir::LoopId loop = stage_of(host).loops[0].id;
      for (const Tensor& reader : readers(host)) {
        const auto joins_it = [&] {
          s_.reverse_compute_inline(reader);
          return stage_of(reader).loops[0].id == loop;
        };
        if (!is_free(stage_of(reader)) || !ir::is_elementwise(stage_of(reader)) || !attempt(s_, joins_it))
          continue;
        host = Tensor(stage_of(reader).results[0].buffer);
        has_changed = true;
        break;
      }
    }
    return host;
  }

  [[nodiscard]] std::optional<FusedProduct> product_of(const Tensor& host) const {
    return as_fused_product(s_, Structure(s_, stage_of(host)));
  }

  /// A stage that reads a few of the scores, as those of each row's label, gets a wave to compute each.
  void schedule_picker(const Tensor& picker, const Tensor& scores) {
    const Tensor own = s_.clone_in(scores, picker);
    const std::vector<Loop> loops = s_.loops(picker);
    const auto [block, wave] = s_.split(loops.size() == 1 ? loops[0] : s_.fuse(loops), 4);
    s_.bind_thread(block, block_x);
    s_.bind_thread(wave, thread_y);
    s_.compute_at(own, wave, {local});
    const auto [pass, thread, vector] = s_.split(s_.loops(own).back(), {infer, machine_.wave_size, 8});
    s_.bind_thread(thread, thread_x);
    s_.unroll(vector);
  }

  /// Returns the stages that remain, each with the others that could join it.
  std::vector<Tensor> join_reductions(std::vector<Tensor> waiting) {
    constexpr int64_t widest = 256;
    std::vector<Tensor> hosts;
    std::ranges::reverse(waiting);
    while (!waiting.empty()) {
      const auto first = std::ranges::max_element(
          waiting, {}, [](const Tensor& tensor) { return tensor.buffer()->shape.size(); });
      Tensor host = take_epilogues(*first);
      waiting.erase(first);
      std::erase_if(waiting, [&](const Tensor& other) {
        return attempt(s_, [&] {
          s_.compute_with(take_epilogues(other), s_.loops(host).back());
          const std::optional<FusedProduct> product = product_of(host);
          return product && product->products * product->width <= widest;
        });
      });
      hosts.push_back(host);
    }
    return hosts;
  }

  bool fuse(const Tensor& scores) {
    constexpr int64_t deepest_to_repeat = 256;
    if (!may_be_scores(s_, stage_of(scores)) || !inline_formulas(scores)) return false;

    std::vector<Tensor> reductions, pickers;
    for (const Tensor& reader : readers(scores))
      (ir::is_elementwise(stage_of(reader)) ? pickers : reductions).push_back(reader);
    if (reductions.empty() || !std::ranges::all_of(reductions, [&](const Tensor& reader) {
          return product_of(reader).has_value();
        }))
      return false;
    inline_views(scores);
    for (const Tensor& reduction : reductions) {
      inline_views(reduction);
      inline_beside(reduction);
    }
    for (const Tensor& picker : pickers) schedule_picker(picker, scores);
    const std::vector<Tensor> hosts = join_reductions(reductions);
    for (Tensor host : hosts) {
      host = take_epilogues(host);
      std::optional<FusedProduct> product = product_of(host);
      if (!product || (hosts.size() > 1 && product->depth > deepest_to_repeat)) return false;
      for (const FusedProduct::Scores& read : product->scores) {
        inline_views(read.tensor);
        if (readers(read.tensor).size() > 1) s_.clone_in(read.tensor, host);
      }
      const Structure root(s_, stage_of(host));
      if (!schedule_fused_product({s_, machine_, knobs_, root, true, precision_},
                                  *as_fused_product(s_, root)))
        return false;
    }
    return true;
  }

  Schedule& s_;
  const Machine& machine_;
  Knobs& knobs_;
  Precision precision_;
};

}  // namespace

bool fuse_products(Schedule& schedule, const Machine& machine, Knobs& knobs, Precision precision) {
  return Fusion(schedule, machine, knobs, precision).run();
}

}  // namespace lanewise::dsl
