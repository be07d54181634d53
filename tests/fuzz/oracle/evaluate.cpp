#include "tests/fuzz/oracle/evaluate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <stdexcept>
#include <unordered_map>

#include "tests/fuzz/oracle/numbers.h"

namespace lanewise::fuzz {
namespace {

struct Contents {
  std::vector<int64_t> shape;
  std::vector<Possible> elements;
};

/// A term with its latest value, which stays good until one of its indices changes.
struct Cell {
  const Term::Node& term;
  std::vector<Cell*> operands;
  const Contents* contents = nullptr;
  Possible value;
  int64_t time = 0;
};

Possible identity_of(Op combine, DType type) {
  const double identity = combine == Op::Add   ? 0
                          : combine == Op::Mul ? 1
                          : combine == Op::Min ? INFINITY
                          : combine == Op::Max ? -INFINITY
                                               : NAN;
  return Possible::exactly({is_float(type) ? 0 : to_integer(identity, type), identity}, type);
}

bool is_literal_zero(const Term& x) {
  if (x->op == Op::Cast) return is_literal_zero(x->operands[0]);
  return x->op == Op::Const && x->is_literal && x->value.integer == 0 &&
         std::bit_cast<int64_t>(x->value.real) == 0;
}

class Evaluator {
 public:
  explicit Evaluator(const Latitude& latitude) : latitude_(latitude) {}

  const std::vector<Possible>& fill(const Source& source) {
    Contents& contents = tensors_[source.id];
    contents.shape = at_the_call(source.shape);
    int64_t count = 1;
    for (const int64_t extent : contents.shape) count *= extent;
    contents.elements.resize(count);
    if (source.data) {
      for (int64_t n = 0; n < count; ++n)
        contents.elements[n] = Possible::exactly(source.data(n), source.type);
    } else if (count > 0) {
      compute(source, contents);
    }
    return contents.elements;
  }

  Possible value(const Term& term) { return value(cell(term)); }

 private:
  /// Slice by slice along the axis that a recurrence follows.
  void compute(const Source& source, Contents& contents) {
    const std::vector<int64_t>& shape = contents.shape;
    const int ordered = source.order.axis;
    const int64_t steps = shape.empty() ? 1 : shape[ordered];
    Cell& element = cell(*source.element);
    std::vector<Cell*> indices;
    for (const Term& index : source.indices) indices.push_back(&cell(index));
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t point = 0; point < std::ssize(contents.elements) / steps; ++point) {
        for (int64_t d = std::ssize(shape) - 1, rest = point; d >= 0; --d) {
          set(*indices[d], d != ordered ? rest % shape[d] : source.order.reverse ? steps - 1 - step : step);
          if (d != ordered) rest /= shape[d];
        }
        contents.elements[*offset(contents, indices)] = value(element);
      }
    }
  }

  Cell& cell(const Term& term) {
    const auto [entry, is_new] = cells_.try_emplace(term.get(), Cell{*term.get()});
    Cell& found = entry->second;
    if (!is_new) return found;
    for (const Term& operand : term->operands) found.operands.push_back(&cell(operand));
    if (term->op == Op::Load) found.contents = &tensors_[term->tensor];
    if (term->op == Op::Const) found.value = Possible::exactly(term->value, term->type);
    return found;
  }

  void set(Cell& index, std::optional<int64_t> position) {
    if (index.value.integer == position) return;
    index.value.integer = position;
    changed_[std::countr_zero(index.term.index_filter)] = ++now_;
  }

  const Possible& value(Cell& cell) {
    if (cell.term.op == Op::Const || cell.term.op == Op::Var) return cell.value;
    bool is_stale = cell.time == 0;
    for (uint64_t bits = cell.term.index_filter; bits != 0 && !is_stale; bits &= bits - 1)
      is_stale = changed_[std::countr_zero(bits)] > cell.time;
    if (is_stale) {
      cell.value = work_out(cell);
      cell.time = ++now_;
    }
    return cell.value;
  }

  /// Nothing if an index may be any.
  std::optional<int64_t> offset(const Contents& contents, const std::vector<Cell*>& indices) {
    int64_t flat = 0;
    for (size_t d = 0; d < indices.size(); ++d) {
      const std::optional<int64_t> index = value(*indices[d]).integer;
      if (!index) return std::nullopt;
      if (*index < 0 || *index >= contents.shape[d])
        throw std::logic_error("a read that was accepted goes outside, at " + indices[d]->term.expr.str());
      flat = flat * contents.shape[d] + *index;
    }
    return flat;
  }

  Possible work_out(const Cell& cell) {
    const Term::Node& term = cell.term;
    if (term.op == Op::Reduce) return reduce(cell);
    if (term.op == Op::Load) {
      const std::optional<int64_t> at = offset(*cell.contents, cell.operands);
      return at ? cell.contents->elements[*at] : Possible::anything();
    }
    if (term.op == Op::Select) {
      if (const auto holds = value(*cell.operands[0]).integer)
        return value(*cell.operands[*holds != 0 ? 1 : 2]);
      const Possible first = value(*cell.operands[1]);
      return either(first, value(*cell.operands[2]));
    }
    std::array<Possible, 3> operands;
    for (size_t n = 0; n < cell.operands.size(); ++n) operands[n] = value(*cell.operands[n]);
    if (term.is_approximate || (latitude_.rescales && (term.op == Op::Exp || term.op == Op::Exp2)))
      return approximated(term.op, term.type, operands[0]);
    const DType from = term.operands[0]->type;
    const bool narrows =
        term.op == Op::Cast && is_float(from) && is_float(term.type) && size_of(term.type) < size_of(from);
    if (latitude_.rescales && narrows && operands[0].low < operands[0].high)
      return narrowed_at_any_scale(operands[0], term.type);
    return apply(term.op, from, term.type, std::span(operands).first(cell.operands.size()), latitude_);
  }

  /// Visits each point of some axes with its row-major position. False if an extent may be any.
  bool for_each_point(std::span<Cell* const> axes, int64_t outer, const std::function<void(int64_t)>& visit) {
    if (axes.empty()) {
      visit(outer);
      return true;
    }
    Cell& index = *axes[0];
    const std::optional<int64_t> extent = value(*axes[1]).integer;
    const std::optional<int64_t> before = index.value.integer;  // an enclosing reduction may share the axis
    bool is_known = extent.has_value();
    for (int64_t n = 0; is_known && n < *extent; ++n) {
      set(index, n);
      is_known = for_each_point(axes.subspan(2), outer * *extent + n, visit);
    }
    set(index, before);
    return is_known;
  }

  bool for_each_point(const Cell& reduction, const std::function<void(int64_t)>& visit) {
    bool is_mask_known = true;
    const auto unless_masked = [&](int64_t position) {
      const std::optional<int64_t> counts = value(*reduction.operands[1]).integer;
      is_mask_known &= counts.has_value();
      if (counts == 1) visit(position);
    };
    return for_each_point(std::span(reduction.operands).subspan(2), 0, unless_masked) && is_mask_known;
  }

  Possible reduce(const Cell& reduction) {
    const Op combine = reduction.term.combine;
    const DType type = reduction.term.type;
    if (reduction.term.gives_position) return find_extreme(reduction);
    if (combine == Op::Add && is_float(type)) return add_floats(reduction);
    Possible total = identity_of(combine, type);
    const bool is_known = for_each_point(reduction, [&](int64_t) {
      total = apply(combine, type, type, std::array{total, value(*reduction.operands[0])}, latitude_);
    });
    return is_known ? total : Possible::anything();
  }

  /// A sum's term is not rounded if it is a product, even under a select with zero.
  std::array<Possible, 2> factors_of(Cell& term) {
    const std::vector<Cell*>& operands = term.operands;
    if (term.term.op == Op::Mul) return {value(*operands[0]), value(*operands[1])};
    if (term.term.op != Op::Select || std::ranges::none_of(term.term.operands, is_literal_zero))
      return {value(term), {1, 1}};
    if (const auto holds = value(*operands[0]).integer) return factors_of(*operands[*holds != 0 ? 1 : 2]);
    const auto [a, b] = factors_of(*operands[1]);
    const auto [c, d] = factors_of(*operands[2]);
    return {either(a, c), either(b, d)};
  }

  Possible add_floats(const Cell& reduction) {
    const DType type = reduction.term.type;
    Possible total = identity_of(Op::Add, type);
    UnorderedSum unordered;
    const bool is_known = for_each_point(reduction, [&](int64_t) {
      const auto [a, b] = factors_of(*reduction.operands[0]);
      if (latitude_.reorders_sums) return unordered.add(a, b);
      total = apply(Op::Fma, type, type, std::array{a, b, total}, latitude_);
    });
    if (!is_known) return Possible::anything();
    if (latitude_.reorders_sums) total = unordered.total(type);
    if (latitude_.rescales && total.low == 0) total.include(-0.0);  // a factor that waits may be negative
    if (total.high == 0) total.include(0);  // a sum that underflows to -0 may have padding added to it
    return total;
  }

  /// The first position whose term is NaN, or else beats all before it and loses to none after.
  Possible find_extreme(const Cell& reduction) {
    const DType type = reduction.operands[0]->term.type;
    const bool is_greatest = reduction.term.combine == Op::Max;
    std::optional<Possible> best;
    std::optional<int64_t> place = 0;
    const bool is_known = for_each_point(reduction, [&](int64_t position) {
      const Possible next = value(*reduction.operands[0]);
      if (!place) return;
      // Under an extent from data, a later point can have the lower position, and then it wins a tie.
      const bool wins_ties = position < *place;
      const bool follows_nan = best && best->may_be_nan;
      if (follows_nan && !wins_ties) return;
      const auto beats = [&](const Possible& a, const Possible& b) {
        return apply(Op::Lt, type, bool_, is_greatest ? std::array{b, a} : std::array{a, b}, {}).integer;
      };
      std::optional<int64_t> wins = 1;
      if (next.may_be_nan && !next.is_exact(type)) {
        wins.reset();
      } else if (follows_nan) {
        wins = next.may_be_nan ? 1 : 0;
      } else if (best && !next.may_be_nan) {
        wins = wins_ties ? beats(*best, next) : beats(next, *best);
        if (wins && wins_ties) wins = 1 - *wins;
      }
      if (!wins) place.reset();
      if (wins != 1) return;
      best = next;
      place = position;
    });
    return {.integer = is_known ? place : std::nullopt};
  }

  Latitude latitude_;
  std::unordered_map<const Term::Node*, Cell> cells_;
  std::unordered_map<int, Contents> tensors_;
  std::array<int64_t, 64> changed_{};  // when an index last did, for each bit of the filter
  int64_t now_ = 0;
};

}  // namespace

std::map<int, std::vector<Possible>> evaluate(const Computes& computes, const Latitude& latitude) {
  Evaluator evaluator(latitude);
  std::map<int, std::vector<Possible>> all;
  for (const Source& source : computes.sources()) all[source.id] = evaluator.fill(source);
  return all;
}

int64_t at_the_call(const Term& extent) { return Evaluator({}).value(extent).integer.value(); }

std::vector<int64_t> at_the_call(const Terms& shape) {
  std::vector<int64_t> extents;
  for (const Term& extent : shape) extents.push_back(at_the_call(extent));
  return extents;
}

}  // namespace lanewise::fuzz
