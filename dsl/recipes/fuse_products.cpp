// Brings each spelling of a fused product to one form: a stage of scores, and reductions that read it
// directly. Those along the same side then share one stage, and each other such stage gets scores of its own.
#include <algorithm>

#include "dsl/recipes/fused_product.h"
#include "dsl/schedule/staging.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// Whether `e` is a long sum of products, of which one factor changes with `key` and the other not.
bool is_scores_along(const ir::Expr& key, const ir::Expr& e) {
  if (e->op != ir::Op::Reduce || !is_long(e)) return false;
  const ir::Reduction parts = ir::reduction_of(e);
  if (parts.axes.size() != 1) return false;
  ir::Stage product = {.axes = {{parts.axes[0], parts.extents[0], ir::AxisKind::reduction}},
                       .reducer = parts.reducer,
                       .terms = parts.values};
  for (const ir::Expr& term : parts.values) product.totals.push_back(ir::variable("total", term->type));
  ir::Exprs walked = ir::loads_in(parts.values);
  std::erase_if(walked, [&](const ir::Expr& read) { return !ir::uses(read, parts.axes[0]); });
  const auto has_key = [&](const ir::Expr& read) { return ir::uses(read, key); };
  return factors_of(product) && std::ranges::any_of(walked, has_key) && !std::ranges::all_of(walked, has_key);
}

/// The number of the first serial reduction that is `wanted`.
std::optional<int> find_serial(const ir::Stage& stage, const std::function<bool(const ir::Expr&)>& wanted) {
  const ir::Exprs reductions = serial_reductions(stage);
  const auto found = std::ranges::find_if(reductions, wanted);
  if (found == reductions.end() || !is_free(stage) || ir::ordered_axis(stage)) return std::nullopt;
  return static_cast<int>(found - reductions.begin());
}

std::optional<int> scores_in_terms(const ir::Stage& stage) {
  return find_serial(
      stage, [&](const ir::Expr& e) { return stage.reducer && is_scores_along(stage.axes.back().var, e); });
}

bool reduces_scores(const ir::Expr& reduction) {
  const ir::Expr key = ir::reduction_of(reduction).axes.back();
  return ir::has_node(reduction,
                      [&](const ir::Expr& e) { return e != reduction && is_scores_along(key, e); });
}

/// Whether a formula only moves a tensor's elements, or only widens and scales them.
bool is_view(const ir::Expr& value) {
  if (value->op == ir::Op::Load) return true;
  const auto is_scale = [](const ir::Expr& e) { return !e->reads_memory; };
  if (value->op == ir::Op::Cast)
    return value->dtype() == f32 && is_float(value->args[0]->dtype()) && value->args[0]->op == ir::Op::Load;
  if (value->op != ir::Op::Mul && value->op != ir::Op::Div) return false;
  const ir::Expr& scaled = value->args[value->op == ir::Op::Mul && is_scale(value->args[0]) ? 1 : 0];
  return std::ranges::any_of(value->args, is_scale) && scaled->op != ir::Op::Load && is_view(scaled);
}

class Fusion {
 public:
  Fusion(Schedule& schedule, const Machine& machine, Knobs& knobs, Precision precision)
      : s_(schedule), machine_(machine), knobs_(knobs), precision_(precision) {}

  bool run() {
    bool has_fused = false;
    const auto try_each = [&](const std::vector<Tensor>& tensors, bool (Fusion::*steps)(const Tensor&)) {
      for (const Tensor& tensor : tensors) has_fused |= (this->*steps)(tensor);
    };
    try_each(s_.stages(), &Fusion::fuse_nested);
    // A product can be the scores of one fusion or a host of another, so the largest go first.
    std::vector<Tensor> stages = s_.stages();
    std::ranges::sort(stages, {}, [&](const Tensor& tensor) {
      return std::pair(-typical_elements(s_, tensor.buffer()), tensor.buffer()->serial);
    });
    try_each(stages, &Fusion::fuse_stored);
    return has_fused;
  }

 private:
  /// Of scores that are written inside a reduction of the stage.
  bool fuse_nested(const Tensor& tensor) {
    const ir::Stage* stage = ir::producer_of(s_.plan(), tensor.buffer());
    if (stage == nullptr) return false;
    if (scores_in_terms(*stage)) return attempt(s_, [&] { return fuse(extract_scores(tensor)); });
    const std::optional<int> number = find_serial(*stage, reduces_scores);
    return number && attempt(s_, [&] { return fuse(extract_scores(s_.extract_reduction(tensor, *number))); });
  }

  bool fuse_stored(const Tensor& tensor) {
    const ir::Stage* stage = ir::producer_of(s_.plan(), tensor.buffer());
    if (stage == nullptr || !may_be_scores(s_, *stage)) return false;
    // Where scores are made of several products, each gets a stage.
    return attempt(s_, [&] {
      Tensor scores = tensor;
      while (const std::optional<int> number = find_serial(stage_of(tensor), is_long))
        scores = s_.extract_reduction(tensor, *number);
      return fuse(scores);
    });
  }

  [[nodiscard]] const ir::Stage& stage_of(const Tensor& tensor) const {
    return *ir::producer_of(s_.plan(), tensor.buffer());
  }

  [[nodiscard]] std::vector<Tensor> readers(const Tensor& tensor) const {
    std::vector<Tensor> found;
    for (const ir::Stage* reader : readers_of(s_, stage_of(tensor)))
      found.emplace_back(reader->results[0].buffer);
    return found;
  }

  [[nodiscard]] std::optional<FusedProduct> product_of(const Tensor& host, const Tensor& scores) const {
    return as_fused_product(s_, Structure(s_, stage_of(host)), scores);
  }

  /// Other stages that hold the same scores come to read them too.
  Tensor extract_scores(const Tensor& tensor) {
    const Tensor scores = s_.extract_reduction(tensor, scores_in_terms(stage_of(tensor)).value_or(0));
    const auto take_from = [&](const Tensor& other) {
      const std::optional<int> number = scores_in_terms(stage_of(other));
      return number && attempt(s_, [&] { return s_.extract_reduction(other, *number) == scores; });
    };
    for (const Tensor& other : s_.stages()) {
      while (const std::optional<int> number = find_serial(stage_of(other), reduces_scores)) {
        if (!attempt(s_, [&] { return take_from(s_.extract_reduction(other, *number)); })) break;
      }
      while (take_from(other)) {
      }
    }
    return scores;
  }

  /// Formulas of the scores go into the reductions that read them. Returns false if one must be stored.
  bool inline_formulas(const Tensor& scores) {
    constexpr size_t most_readers = 8;  // or a residual stream would take each product to every later layer
    for (;;) {
      const std::vector<Tensor> all = readers(scores);
      if (all.size() > most_readers) return false;
      const auto formula = std::ranges::find_if(all, [&](const Tensor& reader) {
        return ir::is_elementwise(stage_of(reader)) &&
               typical_elements(s_, reader.buffer()) >= typical_elements(s_, scores.buffer());
      });
      if (formula == all.end())
        return std::ranges::all_of(all, [&](const Tensor& reader) { return is_free(stage_of(reader)); });
      if (!is_movable(s_, stage_of(*formula))) return false;
      s_.compute_inline(*formula);
    }
  }

  /// Afterwards each reader either reduces the scores in its loops, or is a formula that picks a few.
  void part_readers(const Tensor& scores) {
    constexpr int64_t least_thinning = 16;
    const auto reads_scores = [&](const ir::Expr& e) { return ir::any_reads(ir::Exprs{e}, scores.buffer()); };
    for (const Tensor& reader : readers(scores)) {
      const ir::Stage& stage = stage_of(reader);
      if (stage.reducer && (std::ranges::any_of(stage.results, reads_scores, &ir::Result::value) ||
                            (stage.terms.size() > 1 && !product_of(reader, scores))))
        s_.extract_reduction(reader, -1);
      while (const std::optional<int> number = find_serial(stage_of(reader), reads_scores))
        s_.extract_reduction(reader, *number);
    }
    for (const Tensor& reader : readers(scores)) {
      const Structure own(s_, stage_of(reader));
      if (own.reduced.size() == 1 && !product_of(reader, scores) &&
          own.points(own.spatial) <=
              typical_elements(s_, scores.buffer()) / own.points(own.reduced) / least_thinning)
        s_.rfactor(own.loop(own.reduced[0]));
    }
  }

  /// Inlines the formulas that the stage reads where that is `wanted`, and then those that they read.
  void inline_reads(const Tensor& reader,
                    const std::function<bool(const ir::Expr&, const ir::Stage&)>& wanted) {
    for (const ir::Expr& read : ir::loads_in(stage_of(reader))) {
      const ir::Stage* formula = ir::producer_of(s_.plan(), read->buffer);
      if (formula == nullptr || !ir::is_elementwise(*formula) || !is_movable(s_, *formula) ||
          !wanted(read, *formula))
        continue;
      s_.compute_inline(Tensor(read->buffer));
      return inline_reads(reader, wanted);
    }
  }

  /// A view would keep TMA from the tensor behind it, or matrix instructions from its narrow type.
  void inline_views(const Tensor& reader) {
    inline_reads(reader,
                 [](const ir::Expr&, const ir::Stage& formula) { return is_view(formula.results[0].value); });
  }

  /// Masks and biases, whose stages would be as large as the scores, go into their readers too.
  void inline_beside(const Tensor& reader, size_t key_axis, const FusedProduct& product) {
    const ir::Expr key = stage_of(reader).axes[key_axis].var;
    inline_reads(reader, [&](const ir::Expr& read, const ir::Stage&) {
      return ir::uses(read, key) &&
             std::ranges::count(product.operands, Tensor(read->buffer), &FusedProduct::Operand::tensor) == 0;
    });
  }

  /// Each tile of rows would evaluate a streamed formula again, as that of rotated keys, and without TMA.
  void store_streamed_formulas(const FusedProduct& product) {
    constexpr int64_t rows_of_a_tile = 128;
    if (product.rows.empty() || product.rows.back().extent <= rows_of_a_tile) return;
    for (const FusedProduct::Operand& operand : product.operands) {
      const ir::Stage* formula = ir::producer_of(s_.plan(), operand.tensor.buffer());
      if (!operand.is_streamed || formula == nullptr || !ir::is_elementwise(*formula) || !is_free(*formula))
        continue;
      s_.compute_root(operand.tensor);
    }
  }

  Loop all_loops(const Tensor& tensor) {
    const std::vector<Loop> loops = s_.loops(tensor);
    if (loops.empty()) throw ScheduleError(tensor.name() + " has no loops");
    return loops.size() == 1 ? loops[0] : s_.fuse(loops);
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

  /// A stage that reads a few of the scores, as those of each row's label, gets a wave to compute each.
  void schedule_picker(const Tensor& picker, const Tensor& scores) {
    const Tensor own = s_.clone_in(scores, picker);
    const auto [block, wave] = s_.split(all_loops(picker), 4);
    s_.bind_thread(block, block_x);
    s_.bind_thread(wave, thread_y);
    s_.compute_at(own, wave, {local});
    const auto [pass, thread, vector] = s_.split(s_.loops(own).back(), {infer, machine_.wave_size, 8});
    s_.bind_thread(thread, thread_x);
    s_.unroll(vector);
  }

  /// Returns the stages that remain, each with the others that could join it.
  std::vector<Tensor> join_reductions(std::vector<Tensor> waiting, const Tensor& scores) {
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
          const std::optional<FusedProduct> product = product_of(host, scores);
          return product && product->products * product->width <= widest;
        });
      });
      hosts.push_back(host);
    }
    return hosts;
  }

  /// `is_repeated`: other hosts compute the scores too.
  bool schedule_host(const Tensor& host, Tensor scores, bool is_repeated) {
    constexpr int64_t deepest_to_repeat = 256;
    const std::optional<FusedProduct> shared = product_of(host, scores);
    if (!shared || (is_repeated && shared->depth > deepest_to_repeat)) return false;
    for (const auto& [tensor, key_dimension] : shared->scores) {
      inline_views(tensor);
      inline_beside(tensor, key_dimension, product_of(host, scores).value_or(*shared));
      if (readers(tensor).size() > 1) scores = s_.clone_in(tensor, host);
    }
    const std::optional<FusedProduct> product = product_of(host, scores);
    if (!product) return false;
    store_streamed_formulas(*product);
    const Structure root(s_, stage_of(host));
    return schedule_fused_product({s_, machine_, knobs_, root, true, precision_}, *product);
  }

  bool fuse(const Tensor& scores) {
    if (!may_be_scores(s_, stage_of(scores)) || !inline_formulas(scores)) return false;
    part_readers(scores);
    if (!inline_formulas(scores)) return false;
    inline_views(scores);
    std::vector<Tensor> reductions, pickers;
    for (const Tensor& reader : readers(scores))
      (ir::is_elementwise(stage_of(reader)) ? pickers : reductions).push_back(reader);
    for (const Tensor& reduction : reductions) {
      inline_views(reduction);
      const std::optional<FusedProduct> product = product_of(reduction, scores);
      if (!product) return false;
      inline_beside(reduction, stage_of(reduction).axes.size() - 1, *product);
    }
    if (reductions.empty()) return false;
    for (const Tensor& picker : pickers) schedule_picker(picker, scores);
    const std::vector<Tensor> hosts = join_reductions(reductions, scores);
    return std::ranges::all_of(hosts, [&](const Tensor& host) {
      return schedule_host(take_epilogues(host), scores, hosts.size() > 1);
    });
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
