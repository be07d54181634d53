#include "dsl/language/reducer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "dsl/language/promotion.h"
#include "dsl/language/reducer_laws.h"
#include "dsl/language/value_ranges.h"
#include "ir/printer.h"
#include "ir/reducer_structure.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

/// An infinity stands for the end of an integer type's range.
ir::Expr identity_in(DType type, const Expr& identity, const std::string& name) {
  const ir::Expr value = ir::cast(type, identity.node());
  const bool is_exact = is_float(type) || ir::cast(identity.node()->dtype(), value) == identity.node();
  if (is_exact || std::isinf(identity.node()->value.real)) return value;
  throw DefinitionError(fmt::format("the identity of {} has {}, which {}, the type of its term, cannot hold",
                                    name, identity.str(), name_of(type)));
}

void check_uses_only_operands(const ir::Reducer& reducer) {
  ir::for_each_node(reducer.combined, [&](const ir::Expr& e) {
    const bool is_operand = std::ranges::count(reducer.left, e) + std::ranges::count(reducer.right, e) > 0;
    if (is_operand || (e->op != ir::Op::Var && e->op < ir::Op::Load)) return;
    throw DefinitionError(
        fmt::format("the function of {} uses {}, but may use only its two operands and numbers; put "
                    "anything else in the terms",
                    reducer.name, ir::brief(e)));
  });
}

}  // namespace

Reducer::Reducer(Function combine, Tuple identity, std::string name)
    : combine_(std::move(combine)), identity_(std::move(identity)), name_(std::move(name)) {
  if (identity_.empty() || identity_.size() > ir::limits::tuple_elements) {
    throw DefinitionError(fmt::format("the identity of {} has {} elements; a tuple has 1 to {}", name_,
                                      identity_.size(), ir::limits::tuple_elements));
  }
  for (const Expr& value : identity_) {
    if (value.node()->op != ir::Op::Const)
      throw DefinitionError(
          fmt::format("the identity of {} must be made of numbers, not {}", name_, value.str()));
  }
  // No term has given it types yet. It is tested in the first of these that it takes, and else only when
  // used.
  for (const DType whole_numbers : {f64, i64}) {
    std::vector<DType> types;
    for (const Expr& value : identity_)
      types.push_back(is_float(value.dtype()) ? f64 : value.is_literal() ? whole_numbers : value.dtype());
    std::optional<ir::Reducer> typed;
    try {
      typed = in_types(types);
    } catch (const DefinitionError&) {
      continue;
    }
    dsl::check_laws(*typed, std::vector(types.size(), false), false);
    return;
  }
}

ir::Reducer Reducer::in_types(std::vector<DType> types) const {
  for (;;) {
    ir::Reducer typed = {.name = name_};
    for (size_t n = 0; n < types.size(); ++n) {
      typed.left.push_back(ir::variable("a", {types[n]}));
      typed.right.push_back(ir::variable("b", {types[n]}));
    }
    const Tuple results =
        combine_(Tuple(typed.left.begin(), typed.left.end()), Tuple(typed.right.begin(), typed.right.end()));
    if (results.size() != types.size()) {
      throw DefinitionError(fmt::format("the function of {} returns {} values, but its identity has {}",
                                        name_, results.size(), types.size()));
    }
    const std::vector<DType> before = types;
    for (size_t n = 0; n < types.size(); ++n)
      types[n] = dsl::common_type(Expr(typed.left[n]), results[n], name_);
    if (types != before) continue;  // an element that meets wider ones widens
    for (size_t n = 0; n < types.size(); ++n) {
      typed.combined.push_back(dsl::coerce(results[n], types[n]));
      typed.identity.push_back(identity_in(types[n], identity_[n], name_));
    }
    check_uses_only_operands(typed);
    return typed;
  }
}

ir::ReducerRef Reducer::for_terms(const Tuple& terms, bool must_commute) const {
  if (terms.size() != identity_.size()) {
    throw DefinitionError(fmt::format("{} combines tuples of {}, but is given {} terms", name_,
                                      identity_.size(), terms.size()));
  }
  const bool has_f64 = std::ranges::count(terms, f64, &Expr::dtype) > 0;
  std::vector<DType> types;
  for (const Expr& term : terms) {
    const bool has_no_width = is_float(term.dtype()) && (term.is_literal() || term.wide().defined());
    types.push_back(has_no_width && has_f64 ? f64 : is_storage_float(term.dtype()) ? f32 : term.dtype());
  }
  ir::Reducer typed = in_types(types);
  std::vector<bool> may_be_negative;
  for (const Expr& term : terms) {
    // Integers beside other elements are positions or flags.
    may_be_negative.push_back(is_float(term.dtype()) ||
                              (terms.size() == 1 && dsl::ValueRanges()(term.node()).low < 0));
  }
  dsl::check_laws(typed, may_be_negative, must_commute);
  if (!dsl::keeps_identity(typed)) {
    // Threads with no terms combine two identities.
    ir::Expr is_empty = ir::boolean(true);
    for (size_t n = 0; n < terms.size(); ++n) is_empty = is_empty && ir::eq(typed.left[n], typed.identity[n]);
    for (size_t n = 0; n < terms.size(); ++n)
      typed.combined[n] = ir::select(is_empty, typed.right[n], typed.combined[n]);
  }
  const ir::ReducerRef standard = terms.size() == 1 ? ir::standard_equivalent(typed) : nullptr;
  return standard ? standard : std::make_shared<const ir::Reducer>(std::move(typed));
}

}  // namespace lanewise
