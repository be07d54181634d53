#include "dsl/language/read_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "dsl/language/solver.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/reducer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Op;

/// A shared part is checked once under each set of conditions, and those can double with every select.
constexpr int64_t most_revisits = 20'000;

/// True if a condition holds at each of a spread of sizes, so that it is a mistake and no matter for the
/// call.
bool holds_at_any_size(const Expr& condition) {
  constexpr std::array<int64_t, 4> samples = {1, 1 << 5, 720'720,
                                              int64_t{1} << 40};  // 1 to 16 divide the third
  const ir::Exprs sizes = ir::free_variables(condition);
  if (sizes.size() > 5) return false;
  for (int choice = 0; choice < 1 << (2 * sizes.size()); ++choice) {
    const auto value_of = [&](const Expr& size) {
      return samples[(choice >> (2 * (std::ranges::find(sizes, size) - sizes.begin()))) & 3];
    };
    if (ir::evaluate(condition, value_of) == 0) return false;
  }
  return true;
}

/// No other condition says anything about an index.
bool compares_integers(const Expr& condition) {
  return std::ranges::any_of(ir::conjuncts(condition->op == Op::Not ? condition->args[0] : condition),
                             [](const Expr& part) {
                               return ir::is_comparison(part->op) ? is_integer(part->args[0]->dtype())
                                                                  : part->op == Op::Or || part->op == Op::Not;
                             });
}

std::string advice_for(const Expr& index) {
  const std::string advice = index->reads_memory ? "an index that depends on data needs clamp() or select()"
                                                 : "guard the read with select(), or clamp() the index";
  const auto converts_float = [](const Expr& e) {
    return e->op == Op::Cast && is_integer(e->dtype()) && is_float(e->args[0]->dtype());
  };
  return ir::has_node(index, converts_float)
             ? advice + ". Bounds on a float do not count: apply them to the integer, after the cast"
             : advice;
}

class ReadChecker {
 public:
  ReadChecker(const std::string& name, ir::Definition& definition, ir::Buffer written = {})
      : name_(name), definition_(definition), written_(std::move(written)) {}

  void check(const Expr& e, const Expr& facts) {
    if (!needs_proof(e) || !visited_[e].insert(facts).second) return;
    if (visited_[e].size() > 1 && ++revisits_ > most_revisits) {
      throw DefinitionError(fmt::format(
          "{} has too many nested selects or reductions to check its reads; use several computes", name_));
    }
    if (e->op == Op::Select && compares_integers(e->args[0])) {
      check(e->args[0], facts);
      check(e->args[1], facts && e->args[0]);
      check(e->args[2], facts && !e->args[0]);
    } else if (e->op == Op::Reduce) {
      check_reduction(ir::reduction_of(e), facts);
    } else {
      for (const Expr& arg : e->args) check(arg, facts);
      if (e->op == Op::Load) check_load(e, facts);
    }
  }

 private:
  [[nodiscard]] bool is_self(const ir::Buffer& tensor) const {
    return std::ranges::count(definition_.selves, tensor) > 0;
  }

  bool needs_proof(const Expr& e) {
    if (!e->reads_memory) return false;
    if (const auto found = needs_proof_.find(e); found != needs_proof_.end()) return found->second;
    const bool is_doubtful =
        e->op == Op::Load && (is_self(e->buffer) || !ir::is_true(ir::in_bounds(e->buffer, e->indices())));
    const bool result =
        is_doubtful || std::ranges::any_of(e->args, [this](const Expr& arg) { return needs_proof(arg); });
    return needs_proof_[e] = result;
  }

  void check_reduction(const ir::Reduction& reduction, Expr facts) {
    for (size_t n = 0; n < reduction.axes.size(); ++n) {
      check(reduction.extents[n], facts);
      facts = facts && ir::lt(reduction.axes[n], reduction.extents[n]);
    }
    const size_t outside = axes_.size();
    axes_.insert(axes_.end(), reduction.axes.begin(), reduction.axes.end());
    for (const Expr& value : reduction.values) check(value, facts);
    axes_.resize(outside);
  }

  void check_load(const Expr& read, const Expr& facts) {
    const ir::Buffer& tensor = read->buffer;
    for (size_t d = 0; d < tensor->shape.size(); ++d) {
      const Expr& index = read->indices()[d];
      const std::string where = tensor->shape.size() > 1 ? fmt::format(" in dimension {}", d) : "";
      const std::string advice =
          tensor == written_ ? "bound the index with where=, or clamp() it" : advice_for(index);
      require(read, 0 - index, facts, fmt::format("where {} can be negative{}", ir::brief(index), where),
              advice);
      require(
          read, index + 1 - tensor->shape[d], facts,
          fmt::format("where {} must stay below {}{}", ir::brief(index), ir::brief(tensor->shape[d]), where),
          advice);
    }
    if (!is_self(tensor)) return;
    const Expr &now = definition_.axes[definition_.ordered_axis],
               &then = read->indices()[definition_.ordered_axis];
    const Expr ahead = definition_.reversed ? now - then : then - now;
    require(read, ahead + 1, facts, "which may not have been computed yet",
            fmt::format("a recurrence reads itself only at {} values of {}",
                        definition_.reversed ? "larger" : "smaller", now->var->name),
            ahead->range.low >= 0);
  }

  /// A read that is `never_right` is a mistake even if it does not happen at some sizes.
  void require(const Expr& read, const Expr& excess, const Expr& facts, const std::string& problem,
               const std::string& advice, bool never_right = false) {
    if (ir::is_true(ir::le(excess, 0))) return;
    const Expr fails = can_be_positive(excess, facts, axes_);
    if (ir::is_false(fails)) return;
    const std::string message = fmt::format(
        "{} {} {}, {}", name_, read->buffer == written_ ? "writes" : "reads", ir::brief(read), problem);
    if (never_right || holds_at_any_size(fails))
      throw DefinitionError(fmt::format("{}; {}", message, advice));
    definition_.requirements.emplace_back(!fails, message);
  }

  const std::string& name_;
  ir::Definition& definition_;
  ir::Buffer written_;
  ir::Exprs axes_ = definition_.axes;  // that enclose the node at hand
  std::unordered_map<Expr, bool> needs_proof_;
  std::unordered_map<Expr, ir::ExprSet> visited_;
  int64_t revisits_ = 0;
};

}  // namespace

void check_reads(const std::string& name, ir::Definition& definition) {
  ReadChecker checker(name, definition);
  for (const Expr& value : definition.values) checker.check(value, ir::boolean(true));
}

void check_scatter(const std::string& name, ir::Definition& definition, const Expr& mask, const Expr& value,
                   const Expr& place) {
  ReadChecker checker(name, definition, place->buffer);
  Expr facts = ir::boolean(true);
  // What reads nothing may guard the rest of the mask.
  for (const Expr& part : ir::conjuncts(mask)) facts = part->reads_memory ? facts : facts && part;
  checker.check(mask, facts);
  checker.check(value, mask);
  checker.check(place, mask);
}

}  // namespace lanewise::dsl
