#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "dsl/language/size_checks.h"
#include "dsl/schedule/edit.h"
#include "dsl/schedule/online_reduction.h"
#include "dsl/schedule/stage_edits.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::Refusal;
using ir::Stage;

/// Puts producers first again, and otherwise keeps the order. Returns a stage on a cycle, if there is one.
std::optional<std::string> sort_stages(std::vector<Stage>& stages) {
  std::unordered_map<ir::Buffer, size_t> producers;
  for (size_t n = 0; n < stages.size(); ++n) {
    for (const ir::Result& result : stages[n].results) producers[result.buffer] = n;
  }
  enum class Mark : uint8_t { unseen, open, placed };
  std::vector<Mark> marks(stages.size());
  std::vector<Stage> sorted;
  std::optional<std::string> cycle;
  const std::function<void(size_t)> place = [&](size_t n) {
    marks[n] = Mark::open;
    for (const ir::Expr& read : ir::loads_in(stages[n])) {
      const auto producer = producers.find(read->buffer);
      if (producer == producers.end() || producer->second == n) continue;
      if (marks[producer->second] == Mark::open)
        cycle = stages[stages[n].companions.empty() ? n : producer->second].name;
      if (marks[producer->second] == Mark::unseen) place(producer->second);
    }
    marks[n] = Mark::placed;
    sorted.push_back(stages[n]);
  };
  for (size_t n = 0; n < stages.size(); ++n) {
    if (marks[n] == Mark::unseen) place(n);
  }
  stages = std::move(sorted);
  return cycle;
}

/// Moves a guest stage into its host.
class Merger {
 public:
  Merger(Edit& edit, size_t guest, size_t host, ir::LoopId at)
      : edit_(edit), stages_(edit.stages()), guest_(stages_[guest]), host_(stages_[host]), at_(at) {}

  void run() {
    check();
    edit_.dissolve(guest_, "now runs in the loops of " + host_.name);
    inline_formulas_between();
    pair_spatial_axes();
    if (guest_.reducer) pair_reduction_axes();
    // A clone has the totals of its original, which may be in the host too.
    for (ir::Expr& total : guest_.totals) {
      const ir::Expr fresh = ir::variable("total", total->type);
      axes_[std::exchange(total, fresh)] = fresh;
    }
    guest_ = ir::map_expressions(guest_, [&](const ir::Expr& e) { return ir::substitute(e, axes_); });
    for (ir::Result& result : guest_.results) result.indices = ir::substitute(result.indices, axes_);
    exchange_values();
    std::erase_if(stages_,
                  [&](const Stage& stage) { return stage.results[0].buffer == guest_.results[0].buffer; });
    remove_unread_formulas();
    take_results();
    edit_.recheck(host_);
    *std::ranges::find(stages_, host_.results[0].buffer,
                       [](const Stage& stage) { return stage.results[0].buffer; }) = host_;
    if (const std::optional<std::string> between = sort_stages(stages_)) {
      throw Refusal(
          fmt::format("{} must run between {} and {}; if it is a reduction along the same axis, give it to "
                      "compute_with first",
                      *between, guest_.name, host_.name));
    }
  }

 private:
  void check() const {
    for (const Stage* stage : {&guest_, &host_}) {
      if (ir::ordered_axis(*stage) || ir::scatters(*stage))
        throw Refusal(fmt::format("{} is a {}, which shares no loops", stage->name, ir::kind_of(*stage)));
      if (stage->attachment)
        throw Refusal(fmt::format("{} is attached; use compute_with before compute_at", stage->name));
    }
    if (guest_.reducer && !host_.reducer)
      throw Refusal(fmt::format("{0} is a reduction and {1} is not; run {1} in a loop of {0}", guest_.name,
                                host_.name));
    if (guest_.reducer && dependents_of(host_, false).contains(guest_.results[0].buffer))
      throw Refusal(fmt::format("{0} reads {1}, so it cannot run ahead of it; run {1} in a loop of {0}",
                                guest_.name, host_.name));
    dsl::check_is_silent(guest_);
  }

  /// The results of `source`, and of the stages that read those, directly or through each other.
  [[nodiscard]] std::unordered_set<ir::Buffer> dependents_of(const Stage& source, bool only_formulas) const {
    std::unordered_set<ir::Buffer> dependent;
    for (const ir::Result& result : source.results) dependent.insert(result.buffer);
    const auto is_dependent = [&](const ir::Expr& read) { return dependent.contains(read->buffer); };
    for (const Stage& stage : stages_) {
      const bool is_formula = ir::is_elementwise(stage) && !ir::produces(host_, stage.results[0].buffer);
      if ((only_formulas && !is_formula) || std::ranges::none_of(ir::loads_in(stage), is_dependent)) continue;
      for (const ir::Result& result : stage.results) dependent.insert(result.buffer);
    }
    return dependent;
  }

  /// The host then reads the guest itself. A formula that has other readers stays for them.
  void inline_formulas_between() {
    const std::unordered_set<ir::Buffer> dependent = dependents_of(guest_, true);
    for (const Stage& formula : std::views::reverse(stages_)) {
      const ir::Buffer& buffer = formula.results[0].buffer;
      if (!dependent.contains(buffer) || ir::produces(guest_, buffer) || !ir::reads(host_, formula)) continue;
      dsl::check_is_silent(formula);
      host_ = dsl::with_inlined(host_, formula);
      inlined_.push_back(buffer);
    }
  }

  void remove_unread_formulas() {
    for (const ir::Buffer& buffer : inlined_) {
      if (is_needed(buffer)) continue;
      const Stage& formula = *ir::producer_of(edit_.plan(), buffer);
      edit_.dissolve(formula, "was inlined, since it reads " + guest_.name);
      edit_.retire(Tensor(buffer), "it was inlined, since it reads " + guest_.name);
      stages_.erase(stages_.begin() + (&formula - stages_.data()));
    }
  }

  /// Outside the host.
  [[nodiscard]] bool is_needed(const ir::Buffer& buffer) const {
    return ir::must_be_stored(edit_.plan(), buffer) || std::ranges::any_of(stages_, [&](const Stage& other) {
             return other.results[0].buffer != host_.results[0].buffer && ir::reads(other, buffer);
           });
  }

  /// As one of them reads the other, or else in order.
  void pair_spatial_axes() {
    const ir::Exprs own = ir::spatial_variables(guest_), others = ir::spatial_variables(host_);
    const auto pair_by_reads = [&](const Stage& reader, const Stage& producer) {
      for (const ir::Expr& read : ir::loads_in(reader)) {
        const auto result = std::ranges::find(producer.results, read->buffer, &ir::Result::buffer);
        if (result == producer.results.end()) continue;
        axes_.merge(&reader == &host_ ? ir::zip(result->indices, read->indices())
                                      : ir::zip(read->indices(), result->indices));
      }
    };
    pair_by_reads(host_, guest_);
    pair_by_reads(guest_, host_);
    const ir::Substitution by_reads = std::exchange(axes_, {});
    for (size_t d = 0; d < own.size(); ++d) {
      const ir::Expr& extent = guest_.axes[d].extent;
      const auto match = std::ranges::find_if(others, [&](const ir::Expr& other) {
        return other->var->extent == extent && std::ranges::count(shared_, other) == 0 &&
               (!by_reads.contains(own[d]) || by_reads.at(own[d]) == other);
      });
      if (match == others.end() && extent != ir::Expr(1)) {
        throw Refusal(fmt::format("{} of {}, whose extent is {}, matches no axis of {}{}", own[d]->var->name,
                                  guest_.name, ir::to_string(extent), host_.name,
                                  by_reads.empty() ? "" : " at which one reads the other; use compute_at"));
      }
      axes_[own[d]] = match == others.end() ? ir::Expr(0) : *match;
      if (match != others.end()) shared_.push_back(*match);
    }
  }

  /// Gives an axis of the host a variable whose range reaches `limit`.
  ir::Expr lengthen(ir::Axis& axis, const ir::Expr& limit) {
    const ir::Substitution longer = {{axis.var, ir::loop_variable(axis.var->var->name, limit)}};
    const Stage changed =
        ir::map_expressions(host_, [&](const ir::Expr& e) { return ir::substitute(e, longer); });
    host_.terms = changed.terms;
    host_.companions = changed.companions;
    for (ir::Axis& other : host_.axes) other.extent = ir::substitute(other.extent, longer);
    return axis.var = longer.at(axis.var);
  }

  /// Where they end at different terms, the loop runs to the end of both, and each gets a mask.
  void pair_reduction_axes() {
    const auto own = std::span(guest_.axes).subspan(ir::rank_of(guest_)),
               others = std::span(host_.axes).subspan(ir::rank_of(host_));
    const auto mask = [](auto& member, const ir::Expr& condition) {
      for (size_t n = 0; n < member.terms.size(); ++n)
        member.terms[n] = ir::select(condition, member.terms[n], member.reducer->identity[n]);
    };
    if (own.size() != others.size())
      throw Refusal(fmt::format("{} reduces along {} axes, and {} along {}", guest_.name, own.size(),
                                host_.name, others.size()));
    for (size_t n = 0; n < own.size(); ++n) {
      ir::Axis& axis = others[n];
      const ir::Expr extent = ir::substitute(own[n].extent, axes_);
      axes_[own[n].var] = axis.var;
      if (extent == axis.extent) continue;
      const std::optional<ir::Expr> own_limit = ir::largest_extent(extent),
                                    other = ir::largest_extent(axis.extent);
      if (!own_limit || !other) {
        throw Refusal(fmt::format(
            "{} reduces {} terms along {}, and {} reduces {}; bound them with minimum()", guest_.name,
            ir::brief(extent), own[n].var->var->name, host_.name, ir::brief(axis.extent)));
      }
      const ir::Expr limit = ir::maximum(*own_limit, *other);
      if (limit != *other) axes_[own[n].var] = lengthen(axis, limit);
      mask(guest_, ir::lt(axis.var, extent));
      const ir::Expr is_term = ir::lt(axis.var, std::exchange(axis.extent, limit));
      mask(host_, is_term);
      for (ir::Companion& companion : host_.companions) mask(companion, is_term);
    }
  }

  /// `reader`, with the values of the results of `producer` where it reads those.
  static Stage with_values_of(const Stage& producer, const Stage& reader) {
    ir::Substitution values;
    for (const ir::Result& result : producer.results)
      values[ir::load(result.buffer, result.indices)] = result.value;
    Stage changed = ir::map_expressions(
        reader, [&](const ir::Expr& e) { return dsl::checked(ir::substitute(e, values)).node(); });
    if (ir::reads(changed, producer))
      throw Refusal(fmt::format("{} reads elements of {} that other trips compute; use compute_at",
                                reader.name, producer.name));
    return changed;
  }

  void exchange_values() {
    if (!guest_.reducer) guest_ = with_values_of(host_, guest_);
    host_ = with_values_of(guest_, host_);
    if (!guest_.reducer) return;
    const auto is_early = [&](const ir::Expr& e) { return ir::uses_any(e, guest_.totals); };
    if (std::ranges::any_of(host_.axes, is_early, &ir::Axis::extent))
      throw Refusal(fmt::format("{} gives a loop of {} its extent", guest_.name, host_.name));
    for (const ir::Companion& companion : host_.companions) {
      if (std::ranges::any_of(companion.rescalings, is_early, &ir::Rescaling::factor))
        throw Refusal(fmt::format("{} is needed to rescale by {}", guest_.name, companion.name));
    }
    host_.companions.push_back({guest_.name, shared_, guest_.reducer, guest_.terms, guest_.totals, {at_}});
    dsl::make_online(host_, edit_.plan());
  }

  void take_results() {
    const int host_tensor = dsl::find_tensor(edit_.state(), Tensor(host_.results[0].buffer));
    for (const ir::Result& result : guest_.results) {
      if (!is_needed(result.buffer)) {
        const Tensor gone(result.buffer);
        if (std::ranges::count(edit_.state().tensors, gone, &dsl::TensorRecord::tensor) > 0)
          edit_.retire(gone, "", host_tensor);
        continue;
      }
      for (const ir::Axis& axis : std::span(host_.axes).first(ir::rank_of(host_))) {
        if (std::ranges::count(result.indices, axis.var) > 0 || axis.extent->range.low > 0) continue;
        throw Refusal(fmt::format("{} would not be stored when {}, the extent of {}, is 0",
                                  result.buffer->name, ir::to_string(axis.extent), axis.var->var->name));
      }
      host_.results.push_back(result);
    }
  }

  Edit& edit_;
  std::vector<Stage>& stages_;
  Stage guest_, host_;
  ir::LoopId at_;
  ir::Substitution axes_;  // from the guest's to the host's
  ir::Exprs shared_;       // the host's spatial ones among those
  std::vector<ir::Buffer> inlined_;
};

}  // namespace

void Schedule::compute_with(const Tensor& tensor, const Loop& at) {
  Edit::apply(state_, "compute_with", {tensor}, {at}, [&](Edit& edit) {
    const size_t guest = dsl::find_stage(edit.state(), tensor), host = dsl::find_loop(edit.state(), at).stage;
    if (guest == host) throw Refusal(fmt::format("{} is already a loop of {}", at.name, tensor.name()));
    ir::check_run_together(edit.plan(), guest, host);
    Merger(edit, guest, host, at.id).run();
  });
}

}  // namespace lanewise
