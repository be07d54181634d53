#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/pipeline/tma_copies.h"
#include "codegen/lower/plan/added_stages.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/contraction.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/plan/cooperation.h"
#include "ir/plan/iteration.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A copy pays for itself once each element takes part in so many products.
/// Threads are slower still at filling a tile in another order.
constexpr double least_reuse = 256, least_reordered_reuse = 32;

/// The dimensions of a tensor as its copy has them; empty for the same order.
using Order = std::vector<int>;

/// For a copy of `tensor`, with each row starting on a boundary that suits TMA.
Buffer aligned_like(const Buffer& tensor, const std::string& suffix, DType type, const Order& order = {}) {
  const Exprs shape = arranged(tensor->shape, order);
  Exprs padded = shape;
  if (!padded.empty()) {
    const int64_t unit = (padded.back()->range.high < 256 ? 16 : 128) / size_of(type);
    padded.back() = ceil_div(padded.back(), unit) * unit;
  }
  return make_buffer({.name = tensor->name + suffix,
                      .tensor = tensor->tensor,
                      .dtype = type,
                      .shape = shape,
                      .layout = Layout::dense(padded)});
}

/// As round_to_tf32. In f64, a sum with x * 2^42 keeps 11 bits of x; the nudge sends ties away from zero.
Exprs rounded_to_tf32(const Expr& x) {
  const Expr wide = cast(f64, x), large = wide * constant(f64, 0x1p42);
  return {select(is_finite(x), cast(f32, fma(wide, constant(f64, 1 + 0x1p-30), large) - large), x)};
}

class Repacking {
 public:
  Repacking(Plan plan, const Machine& machine, const Assumptions& assumptions)
      : plan_(std::move(plan)), machine_(machine), is_packed_(assumptions.packed) {}

  Plan run() {
    for (size_t n = 0; n < plan_.stages.size(); ++n) {
      Stage& stage = plan_.stages[n];
      if (!is_tensorized(stage)) continue;
      const Expr term = unmasked(stage).values[0];
      const auto is_narrow = [](const Expr& factor) { return before_widening(factor) != factor; };
      if (term->dtype() != f32 || std::ranges::any_of(term->args, is_narrow) ||
          has_exact_factors(stage, term)) {
        align(stage);
      } else if (stage.precision == Precision::split) {
        split(stage);
      } else if (has_warpgroup_instruction(stage, f32)) {
        round(stage);
      }
      plan_.stages.insert(plan_.stages.begin() + static_cast<ptrdiff_t>(n), made_.begin(), made_.end());
      n += std::exchange(made_, {}).size();
    }
    return std::move(plan_);
  }

 private:
  /// Whether its factors are narrow once their scales are set aside.
  static bool has_exact_factors(const Stage& stage, const Expr& term) {
    const Iteration iteration = iterate(stage, spatial_extents(stage));
    Exprs axes, depth;
    for (const Axis& axis : stage.axes) axes.push_back(axis.var);
    bool is_inside = false;
    for (const LoopInstance& loop : iteration.loops) {
      is_inside |= loop.planned.kind == LoopKind::tensorized;
      if (is_inside && is_reduction(loop.planned)) depth.push_back(loop.var);
    }
    return exact_factors(substitute(term, zip(axes, iteration.positions)),
                         [&](const Expr& factor) { return uses_any(factor, depth); })
        .has_value();
  }

  /// Those of the stage's products, without masks that reads outside their tensors make needless.
  [[nodiscard]] Exprs factors_of(const Stage& stage) const {
    Exprs products = unmasked(stage).values, factors;
    for (const Companion& companion : stage.companions)
      products.push_back(unmasked(*companion.reducer, companion.terms).values[0]);
    const PlanIndex index(plan_);
    for (const Expr& product : products) {
      for (const Expr& factor : product->op == Op::Mul ? product->args : Exprs{})
        factors.push_back(index.only_pads_with_zeros(factor) ? factor->args[1] : factor);
    }
    return factors;
  }

  [[nodiscard]] bool has_warpgroup_instruction(const Stage& stage, DType type) const {
    const PlanIndex index(plan_);
    return cooperation_in(index, index.root_of(stage)).at(&stage) == Scope::warpgroup &&
           has_instruction(machine_, type, Scope::warpgroup);
  }

  /// A formula that is stored only for its product to copy is better computed into the copy.
  [[nodiscard]] Expr read_or_evaluate(const Buffer& tensor, const Exprs& indices) const {
    const PlanIndex index(plan_);
    const Stage* formula = index.producer(tensor);
    const auto may_change = [](const Argument& argument) { return argument.in_place_of >= 0; };
    const bool is_evaluated = formula != nullptr && formula->is_stored && is_elementwise(*formula) &&
                              !index.has_attachments(*formula) && !must_be_stored(plan_, tensor) &&
                              plan_.repetitions.empty() &&
                              std::ranges::none_of(plan_.signature.arguments, may_change);
    return is_evaluated ? element_of(*formula, indices) : load(tensor, indices);
  }

  /// A launch that fills `targets` from the elements of `source`. Neighbouring threads read neighbouring
  /// elements, and each writes a vector, or a whole sector if it transposes.
  void add_stage(const Buffer& source, const std::vector<Buffer>& targets,
                 const std::function<Exprs(const Expr&)>& values_of, const Order& order = {}) {
    auto [begun, all, block, thread, lane] = begin_stage(targets[0]->name, source->shape);
    Stage& stage = made_.emplace_back(std::move(begun));
    const Exprs indices = spatial_variables(stage), values = values_of(read_or_evaluate(source, indices));
    for (size_t n = 0; n < targets.size(); ++n)
      stage.results.push_back({targets[n], arranged(indices, order), values[n]});
    if (indices.empty()) return;
    LoopId& along = order.empty() ? all.parts.back() : all.parts[order.back()];
    const int64_t bytes = &along == &all.parts.back() ? 16 : 32;
    const Split row = {
        along, {invent_loop_id(), lane}, {inferred_factor, bytes / size_of(targets[0]->dtype)}};
    along = row.parts[0];
    stage.rewrites = {row, all, Split{all.whole, {block, thread}, {inferred_factor, 256}}};
  }

  /// Whether the cache is at a loop of the stage, or of one that it runs in.
  [[nodiscard]] bool may_serve(const Cache& cache, const Stage& stage) const {
    if (std::ranges::count(stage.loops, cache.attachment.at, &PlannedLoop::id) > 0) return true;
    return stage.attachment && may_serve(cache, *PlanIndex(plan_).owner(stage.attachment->at));
  }

  /// Gives each of `targets` the caches that `source` has for the stage. One that loses its readers makes no
  /// tile.
  void copy_caches(const Stage& stage, const Buffer& source, const std::vector<Buffer>& targets,
                   bool keeps_order = true) {
    for (const Cache& cache : std::vector(plan_.caches)) {
      if (cache.source != source || !may_serve(cache, stage)) continue;
      for (const Buffer& target : targets) {
        const auto is_same = [&](const Cache& other) {
          return other.source == target && other.attachment.at == cache.attachment.at &&
                 other.attachment.space == cache.attachment.space;
        };
        if (std::ranges::any_of(plan_.caches, is_same)) continue;
        BufferNode copy = *cache.copy;
        copy.name = fmt::format("{}_{}", target->name, name_of(copy.space));
        copy.dtype = target->dtype;
        Cache& moved = plan_.caches.emplace_back(cache);
        moved.copy = make_buffer(std::move(copy));
        moved.source = target;
        moved.must_copy = true;
        if (!keeps_order) moved.order.clear();
      }
    }
  }

  static Expr read_instead(const Buffer& target, const Expr& read, const Order& order = {}) {
    return load(target, arranged(read->indices(), order));
  }

  /// Has the stage's terms read a copy of `tensor`.
  void replace(Stage& stage, const Buffer& tensor, const std::string& suffix,
               const std::function<Exprs(const Expr&)>& value_of, const Order& order) {
    Buffer& copy = copies_[{tensor->serial, suffix, order}];
    if (!copy)
      add_stage(tensor, {copy = aligned_like(tensor, suffix, tensor->dtype, order)}, value_of, order);
    copy_caches(stage, tensor, {copy}, order.empty());
    Rewriter read_copy([&](const Expr& e) { return e->buffer == tensor ? read_instead(copy, e, order) : e; });
    stage.terms[0] = read_copy(stage.terms[0]);
    for (Companion& companion : stage.companions) companion.terms[0] = read_copy(companion.terms[0]);
  }

  [[nodiscard]] bool is_stored(const Expr& factor) const {
    const Stage* producer = factor->op == Op::Load ? producer_of(plan_, factor->buffer) : nullptr;
    return factor->op == Op::Load && (producer == nullptr || !producer->attachment);
  }

  /// A factor for each distinct tensor that the product reads.
  [[nodiscard]] Exprs whole_factors(const Stage& stage) const {
    Exprs factors;
    for (const Expr& factor : factors_of(stage)) {
      if (!is_stored(factor)) {
        throw Refusal(fmt::format(
            "precision=\"{}\" converts the factors of {} in a launch of their own, so {} must be a "
            "read of a tensor that is neither inlined nor attached",
            name_of(stage.precision), stage.name, to_string(factor)));
      }
      if (std::ranges::count(factors, factor->buffer, [](const Expr& read) { return read->buffer; }) == 0)
        factors.push_back(factor);
    }
    return factors;
  }

  /// A warpgroup's instruction would truncate, and cannot transpose: so the reduction goes last.
  void round(Stage& stage) {
    const Exprs spatial = spatial_variables(stage);
    for (const Expr& factor : whole_factors(stage)) {
      const auto is_reduced = [&](int d) {
        return std::ranges::any_of(std::span(stage.axes).subspan(spatial.size()),
                                   [&](const Axis& axis) { return uses(factor->args[d], axis.var); });
      };
      Order order(factor->indices().size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int d) { return std::pair(is_reduced(d), d); });
      for (const Cache& cache : plan_.caches) {
        if (cache.source == factor->buffer && may_serve(cache, stage) && !cache.order.empty())
          order = cache.order;
      }
      replace(stage, factor->buffer, "_rounded", rounded_to_tf32, order);
    }
  }

  /// A factor that is computed in the launch is split there, in registers.
  void split(Stage& stage) {
    stage.pieces.emplace();
    for (const Expr& factor : factors_of(stage)) {
      const Buffer& tensor = factor->buffer;
      if (!is_stored(factor) || tensor->dtype != f32 || stage.pieces->contains(tensor)) continue;
      std::vector<Buffer>& pieces = pieces_[tensor];
      if (pieces.empty()) {
        for (const char* suffix : {"_high", "_middle", "_low"})
          pieces.push_back(aligned_like(tensor, suffix, bf16));
        add_stage(tensor, pieces, split_in_three);
      }
      copy_caches(stage, tensor, (*stage.pieces)[tensor] = pieces);
    }
  }

  /// The caches that keep TMA from feeding the stage, if copies of their tensors would let it.
  [[nodiscard]] std::vector<Cache> misaligned_operands(const Stage& stage) const {
    if (!machine_.has_tma) return {};
    const PlanIndex index(plan_);
    std::vector<Cache> caches;
    for (const Cache& cache : plan_.caches) {
      if (!any_reads(all_terms(stage), cache.source) || !may_serve(cache, stage) ||
          std::ranges::find(index.owner(cache.attachment.at)->loops, cache.attachment.at, &PlannedLoop::id)
                  ->buffers == 1)
        continue;
      const Buffer& tensor = cache.source;
      const Stage* producer = index.producer(tensor);
      if (!has_warpgroup_instruction(stage, is_integer(tensor->dtype) ? i8 : tensor->dtype) ||
          !suits_tma(tensor->shape) || index.evaluated_by(cache) != nullptr ||
          (producer != nullptr && producer->attachment))
        continue;
      const bool is_aligned = std::ranges::is_sorted(cache.order) &&
                              (is_packed_ || !is_argument(index.plan(), tensor)) &&
                              is_multiple(tensor->shape.back(), widest_lanes(tensor->dtype));
      if (!is_aligned && std::ranges::count(caches, tensor, &Cache::source) == 0) caches.push_back(cache);
    }
    return caches;
  }

  void align(Stage& stage) {
    const std::vector<Cache> caches = misaligned_operands(stage);
    double products = 1, elements = 0;
    for (const Axis& axis : stage.axes) products *= static_cast<double>(axis.extent->range.high);
    for (const Cache& cache : caches) {
      double count = 1;
      for (const Expr& extent : cache.source->shape) count *= static_cast<double>(extent->range.high);
      elements += count;
    }
    const bool reorders =
        std::ranges::any_of(caches, [](const Cache& cache) { return !std::ranges::is_sorted(cache.order); });
    if (products < elements * (reorders ? least_reordered_reuse : least_reuse)) return;
    for (const Cache& cache : caches)
      replace(stage, cache.source, "_aligned", [](const Expr& x) { return Exprs{x}; }, cache.order);
  }

  Plan plan_;
  const Machine& machine_;
  bool is_packed_;
  std::vector<Stage> made_;
  // Products that read the same tensor share its copies, and so their tiles.
  std::map<std::tuple<uint64_t, std::string, Order>, Buffer> copies_;
  std::unordered_map<Buffer, std::vector<Buffer>> pieces_;
};

}  // namespace

Plan repack_operands(Plan plan, const Machine& machine, const Assumptions& assumptions) {
  return Repacking(std::move(plan), machine, assumptions).run();
}

}  // namespace lanewise::codegen
