// A matrix instruction multiplies a masked term's zero with the other operand, and zero times NaN or infinity
// is NaN. So a partly masked tile has that operand searched first. If it holds such a value, ordinary
// arithmetic adds the terms that count.
#include <algorithm>
#include <numeric>

#include "codegen/analysis/bound_loops.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/nest/choose_instruction.h"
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

  [[nodiscard]] Stmt run() const {
    Mma masked = mma_;
    masked.mask = boolean(true);
    Substitution passed;
    for (const Expr& condition : conjuncts(mma_.mask)) passed[condition] = boolean(true);
    const Stmt plain = substitute(make(masked), passed);
    const bool has_two_versions = operands_of(plain) != operands_of(make(masked));
    const Expr is_whole = holds_in_whole_block(mma_.mask, {mma_.m, mma_.n, mma_.k}, nest_);

    // The masked version is the harder to fit to an instruction, so it comes first and chooses.
    if (!is_float(type_)) return has_two_versions ? branch(!is_whole, make(masked), plain) : plain;
    const Expr may_leak = registers_like({boolean(false)}, name_ + "_may_leak", {}, name_)[0];
    // A second vote keeps the tile from being freed while a thread still reads it.
    const Stmt check =
        block({search(may_leak),
               branch(may_leak, block({add_term_by_term(), votes_ ? make(vote(may_leak)) : block({})}))});
    const Stmt rest = branch(!may_leak, make(masked));
    if (has_two_versions) return branch(!is_whole, block({check, rest}), plain);
    return block({assign({may_leak}, {boolean(false)}), branch(!is_whole, check), rest});
  }

 private:
  static Shuffle vote(const Expr& condition) {
    return {variable("any", {bool_}), condition, ShuffleMode::any_in_warpgroup, 0};
  }

  /// Adds up each value times zero. Where there are warpgroups, one instruction does that for a pair.
  [[nodiscard]] Stmt search(const Expr& found) const {
    const std::optional<TileWindow> window = window_in_tile(whole_operands_[0], whole_side_, mma_.k);
    const Expr &along = window && window->transposed ? whole_side_ : mma_.k,
               &across = along == mma_.k ? whole_side_ : mma_.k;
    const int64_t length = along->range.high + 1, lanes = std::gcd<int64_t>(length, widest_lanes(type_)),
                  chunks = length / lanes;
    const Expr number = loop_variable("vector", chunks * (across->range.high + 1)),
               lane = loop_variable("lane", lanes);
    const Expr nothing = zero({votes_ ? type_ : f32}),
               probe = registers_like({nothing}, name_ + "_probe", {lane}, name_)[0];
    const auto in_lanes = [&](const Expr& value) {
      return make(For{lane, lanes, assign({probe}, {value}), LoopKind::vectorized});
    };
    Stmts code = {in_lanes(nothing)};
    ExprSet searched;
    for (const Expr& operand : whole_operands_) {
      if (!searched.insert(operand).second) continue;
      const Expr value =
          substitute(operand, {{across, number / chunks}, {along, number % chunks * lanes + lane}});
      const Expr sum = cast(probe->dtype(), fma(cast(f32, value), zero({f32}), cast(f32, probe)));
      code.push_back(make(TileLoop{{number}, {}, in_lanes(sum), votes_ ? Scope::warpgroup : Scope::wave}));
    }
    Expr total = zero({f32});
    for (int64_t n = 0; n < lanes; ++n) total = total + cast(f32, substitute(probe, {{lane, n}}));
    const Shuffle any = vote(ne(total, total));
    code.push_back(
        votes_
            ? block({make(any), assign({found}, {any.var})})
            : block({assign({found}, {any.value}),
                     make(AllReduce{simple_reducer(Op::Max, bool_), {found}, {}, machine_.wave_size - 1})}));
    return block(code);
  }

  /// A value of `operand` that stays in registers reaches its row's other lanes as a sum of one term.
  Expr at_term(const Expr& operand, const Expr& side, const Expr& term, Stmts& code) const {
    const Expr value = cast(f32, operand);
    if (std::ranges::none_of(loads_in(value), [](const Expr& read) { return is_distributed(read->buffer); }))
      return substitute(value, {{mma_.k, term}});
    const Expr picked = registers_like({value}, name_ + "_term", {side}, name_, mma_.scope)[0];
    const ReducerRef sum = simple_reducer(Op::Add, f32);
    code.push_back(make(TileLoop{{side}, {}, assign({picked}, sum->identity), mma_.scope}));
    code.push_back(
        make(TileLoop{{side}, {mma_.k}, assign({picked}, {picked + value}, eq(mma_.k, term)), mma_.scope}));
    code.push_back(make(TileLoop{{side}, {}, make(AllReduce{sum, {picked}}), mma_.scope}));
    return picked;
  }

  [[nodiscard]] Stmt add_term_by_term() const {
    const Expr term = loop_variable(mma_.k->var->name, mma_.k->var->extent);
    Stmts code;
    Substitution known;
    const auto value_of = [&](const Expr& operand, const Expr& side) {
      if (!known.contains(operand)) known[operand] = at_term(operand, side, term, code);
      return known.at(operand);
    };
    Expr sum = mma_.accumulator;
    for (size_t n = 0; n < mma_.a.size(); ++n) {
      const Expr a = value_of(mma_.a[n], mma_.m);
      sum = fma(a, value_of(mma_.b[n], mma_.n), sum);
    }
    const Stmt add = assign({mma_.accumulator}, {sum}, substitute(mma_.mask, {{mma_.k, term}}));
    code.push_back(make(TileLoop{{mma_.m, mma_.n}, {}, add, mma_.scope}));
    return make(For{term, term->var->extent, block(code)});
  }

  const Mma& mma_;
  const Nest& nest_;
  const Machine& machine_;
  const std::string& name_ = mma_.accumulator->buffer->tensor;
  DType type_ = mma_.a[0]->dtype();
  bool votes_ = mma_.scope == Scope::warpgroup && has_instruction(machine_, type_, Scope::warpgroup);
  // Those that the mask could not be put on.
  const Expr& whole_side_ = uses(mma_.mask, mma_.m) ? mma_.n : mma_.m;
  const Exprs& whole_operands_ = uses(mma_.mask, mma_.m) ? mma_.b : mma_.a;
};

}  // namespace

Stmt guard_masked_products(const Stmt& body, const Nest& nest, const Machine& machine) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* mma = as<Mma>(s);
    return mma == nullptr || is_true(mma->mask) ? s : MaskedProduct(*mma, nest, machine).run();
  });
}

}  // namespace lanewise::codegen
