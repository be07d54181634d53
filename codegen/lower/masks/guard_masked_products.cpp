// A matrix instruction multiplies a masked term's zero with the other operand, and zero times NaN or infinity
// is NaN. So a partly masked tile has that operand searched first. If it holds such a value, ordinary
// arithmetic adds the terms that count.
#include <algorithm>
#include <numeric>

#include "codegen/analysis/bound_loops.h"
#include "codegen/analysis/leak_flag.h"
#include "codegen/analysis/straight_lines.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/contraction.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

class MaskedProduct {
 public:
  MaskedProduct(const Mma& mma, const Nest& nest, const Machine& machine)
      : mma_(mma), nest_(nest), machine_(machine) {}

  [[nodiscard]] Stmt masked() const {
    Mma masked = mma_;
    masked.mask = boolean(true);
    return make(masked);
  }

  [[nodiscard]] Stmt plain() const {
    Substitution passed;
    for (const Expr& condition : conjuncts(mma_.mask)) passed[condition] = boolean(true);
    return substitute(masked(), passed);
  }

  [[nodiscard]] bool can_leak() const { return is_float(type_); }
  [[nodiscard]] Expr is_whole() const {
    return has_pieces_on_one_side(mma_) ? boolean(false)
                                        : holds_in_whole_block(mma_.mask, {mma_.m, mma_.n, mma_.k}, nest_);
  }
  /// Keeps a tile from being freed while a thread still reads it.
  [[nodiscard]] Stmt meet() const { return votes_ ? make(Barrier{.own_warpgroup = true}) : block({}); }

  /// Adds up each value times zero. Where there are warpgroups, one instruction does that for a pair.
  [[nodiscard]] Stmt search(const Expr& found) const {
    Stmts code;
    const bool is_a_split = has_pieces_on_one_side(mma_) && mma_.a.front() != mma_.a.back();
    const bool is_b_split = has_pieces_on_one_side(mma_) && !is_a_split;
    if (uses(mma_.mask, mma_.m) || is_a_split) code.push_back(search(mma_.b, mma_.n, found));
    if (uses(mma_.mask, mma_.n) || is_b_split) code.push_back(search(mma_.a, mma_.m, found));
    return block(code);
  }

  [[nodiscard]] Stmt search(const Exprs& operands, const Expr& side, const Expr& found) const {
    const std::optional<TileWindow> window = window_in_tile(operands[0], side, mma_.k);
    const Expr &along = window && window->transposed ? side : mma_.k, &across = along == side ? mma_.k : side;
    const int64_t length = along->range.high + 1, lanes = std::gcd<int64_t>(length, widest_lanes(type_)),
                  chunks = length / lanes;
    const Expr number = loop_variable("vector", chunks * (across->range.high + 1)),
               lane = loop_variable("lane", lanes);
    const Expr nothing = zero({votes_ && !is_float8(type_) ? type_ : sum_type_}),
               probe = registers_like({nothing}, name_ + "_probe", {lane}, name_)[0];
    const auto in_lanes = [&](const Expr& value) {
      return make(For{lane, lanes, assign({probe}, {value}), LoopKind::vectorized});
    };
    Stmts code = {in_lanes(nothing)};
    ExprSet searched;
    for (const Expr& operand : operands) {
      if (!searched.insert(operand).second) continue;
      const Expr value =
          substitute(operand, {{across, number / chunks}, {along, number % chunks * lanes + lane}});
      const Expr sum =
          cast(probe->dtype(), fma(cast(sum_type_, value), zero({sum_type_}), cast(sum_type_, probe)));
      code.push_back(make(TileLoop{{number}, {}, in_lanes(sum), votes_ ? Scope::warpgroup : Scope::wave}));
    }
    Expr total = zero({sum_type_});
    for (int64_t n = 0; n < lanes; ++n) total = total + cast(sum_type_, substitute(probe, {{lane, n}}));
    const Shuffle any = {variable("any", {bool_}), found || ne(total, total), ShuffleMode::any_in_warpgroup,
                         0};
    code.push_back(
        votes_
            ? block({make(any), assign({found}, {any.var})})
            : block({assign({found}, {any.value}),
                     make(AllReduce{simple_reducer(Op::Max, bool_), {found}, {}, machine_.wave_size - 1})}));
    return block(code);
  }

  [[nodiscard]] Stmt add_term_by_term() const {
    const Expr term = loop_variable(mma_.k->var->name, mma_.k->var->extent);
    Stmts before, code;
    Substitution known;
    const auto value_of = [&](const Expr& operand, const Expr& side) {
      if (!known.contains(operand)) known[operand] = at_term(operand, side, term, before, code);
      return known.at(operand);
    };
    Expr sum = mma_.accumulator;
    const auto whole = [&](const Exprs& pieces) {
      return pieces.front() == pieces.back()
                 ? pieces[0]
                 : cast(f32, pieces[2]) + cast(f32, pieces[1]) + cast(f32, pieces[0]);
    };
    if (has_pieces_on_one_side(mma_)) {
      const Expr a = value_of(whole(mma_.a), mma_.m);
      sum = fma(a, value_of(whole(mma_.b), mma_.n), sum);
    }
    for (size_t n = 0; n < mma_.a.size() && !has_pieces_on_one_side(mma_); ++n) {
      const Expr a = value_of(mma_.a[n], mma_.m);
      sum = fma(a, value_of(mma_.b[n], mma_.n), sum);
    }
    const Stmt add = assign({mma_.accumulator}, {sum}, substitute(mma_.mask, {{mma_.k, term}}));
    code.push_back(make(TileLoop{{mma_.m, mma_.n}, {}, add, mma_.scope}));
    return block({block(before), make(For{term, term->var->extent, block(code)})});
  }

 private:
  /// A value of `operand` that stays in registers reaches its row's other lanes as a sum of one term.
  Expr at_term(const Expr& operand, const Expr& side, const Expr& term, Stmts& before, Stmts& code) const {
    const Expr value = cast(sum_type_, operand);
    if (std::ranges::none_of(loads_in(value), [](const Expr& read) { return is_distributed(read->buffer); }))
      return substitute(value, {{mma_.k, term}});
    // Widened in pairs, since LLVM would take single halves out of their words ahead of the branch.
    const Expr wide = registers_like({value}, name_ + "_widened", {side, mma_.k}, name_, mma_.scope)[0];
    before.push_back(make(Produce{{wide->buffer}, block({})}));
    before.push_back(make(TileLoop{{side, mma_.k}, {}, assign({wide}, {value}), mma_.scope}));
    const Expr picked = registers_like({value}, name_ + "_term", {side}, name_, mma_.scope)[0];
    const ReducerRef sum = simple_reducer(Op::Add, sum_type_);
    code.push_back(make(TileLoop{{side}, {}, assign({picked}, sum->identity), mma_.scope}));
    code.push_back(
        make(TileLoop{{side}, {mma_.k}, assign({picked}, {picked + wide}, eq(mma_.k, term)), mma_.scope}));
    code.push_back(make(TileLoop{{side}, {}, make(AllReduce{sum, {picked}}), mma_.scope}));
    return picked;
  }

  const Mma& mma_;
  const Nest& nest_;
  const Machine& machine_;
  const std::string& name_ = mma_.accumulator->buffer->tensor;
  DType type_ = mma_.a[0]->dtype(), sum_type_ = sum_type_of(type_);
  bool votes_ = mma_.scope == Scope::warpgroup && has_instruction(machine_, type_, Scope::warpgroup);
};

/// Neighbouring products are guarded together, so that they can run together.
Stmt guarded(const std::vector<MaskedProduct>& products) {
  const Expr may_leak = registers_like({boolean(false)}, leak_flag_name)[0];
  Stmts masked, plain, searches, by_terms;
  for (const MaskedProduct& product : products) {
    masked.push_back(product.masked());
    plain.push_back(product.plain());
    if (!product.can_leak()) continue;
    searches.push_back(product.search(may_leak));
    by_terms.push_back(product.add_term_by_term());
  }
  const Expr is_partial = !products[0].is_whole();
  const Stmt start = assign({may_leak}, {boolean(false)});
  const Stmt check = block({block(searches), branch(may_leak, block({block(by_terms), products[0].meet()}))});
  const Stmt rest = searches.empty() ? block(masked) : branch(!may_leak, block(masked));
  const auto is_same = [](const Stmt& a, const Stmt& b) { return operands_of(a) == operands_of(b); };
  // The masked version is the harder to fit to an instruction, so it comes first and chooses.
  if (!std::ranges::equal(masked, plain, is_same))
    return branch(is_partial, block({start, check, rest}), block(plain));
  return block({start, branch(is_partial, check), rest});
}

}  // namespace

Stmt guard_masked_products(const Stmt& body, const Nest& nest, const Machine& machine) {
  const auto guard_runs = [&](const Stmt& list) {
    const Stmts given = statements(list);
    Stmts code;
    std::vector<MaskedProduct> run;
    const auto flush = [&] {
      if (!run.empty()) code.push_back(guarded(std::exchange(run, {})));
    };
    for (const Stmt& s : given) {
      if (as<Mma>(s) == nullptr || (is_true(as<Mma>(s)->mask) && !has_pieces_on_one_side(*as<Mma>(s)))) {
        flush();
        code.push_back(s);
        continue;
      }
      const MaskedProduct product(*as<Mma>(s), nest, machine);
      if (!run.empty() &&
          (run[0].is_whole() != product.is_whole() || run[0].can_leak() != product.can_leak()))
        flush();
      run.push_back(product);
    }
    flush();
    return block(code);
  };
  return contains<Mma>(body) ? map_statement_lists(body, guard_runs) : body;
}

}  // namespace lanewise::codegen
