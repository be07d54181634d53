#include "codegen/lower/matrix/expand_mma.h"

#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "ir/nest/footprint.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Loads of `count` registers from `first` on, a word at a time.
Exprs words_of(const Buffer& buffer, const Expr& first, int64_t count) {
  const int lanes = lanes_in_word(buffer->dtype);
  Exprs words;
  for (int64_t n = 0; n < count; n += lanes) words.push_back(load(buffer, {first + n}, boolean(true), lanes));
  return words;
}

Exprs all_words_of(const Buffer& buffer) { return words_of(buffer, 0, *as_integer(buffer->shape[0])); }

/// `body(n)` for each register n of a buffer.
Stmt for_each_register(const Buffer& buffer, const std::function<Store(const Expr&)>& body) {
  const Expr n = loop_variable("register", buffer->shape[0]);
  return unrolled_loops({n}, make(body(n)));
}

class MmaExpansion {
 public:
  MmaExpansion(const InstructionChoice& choice, const Machine& machine, RegisterTiles& tiles,
               std::vector<Buffer>& read_in_place)
      : choice_(choice),
        mma_(choice.mma),
        shape_(*choice.instruction),
        machine_(machine),
        tiles_(tiles),
        read_in_place_(read_in_place),
        totals_(tiles.registers_of(mma_.accumulator->buffer)) {}

  Stmt run() {
    const std::vector<Operand> a =
        operands({mma_.a, mma_.m, row_, shape_.m, shape_.a, operand_distribution(choice_, true)});
    const std::vector<Operand> b =
        operands({mma_.b, mma_.n, column_, shape_.n, shape_.b, operand_distribution(choice_, false)});
    return is_asynchronous() ? multiply_asynchronously(a, b) : multiply_step_by_step(a, b);
  }

 private:
  struct Side {
    const Exprs& values;  // one for each product
    Expr var;             // m or n
    Expr position;        // the instruction's, along that
    int length;           // of one instruction
    const MatrixOperand& wanted;
    Distribution fragments;
  };

  /// What one instruction takes.
  struct Operand {
    Exprs places;
    bool is_transposed = false;
  };

  [[nodiscard]] bool is_asynchronous() const {
    return shape_.completion == MatrixShape::Completion::after_wait;
  }
  [[nodiscard]] int64_t total_slots() const {
    return choice_.rows * choice_.columns * shape_.c.fragment.slots();
  }

  /// The first of the Mma's registers among the totals, which loops around it may have more of.
  [[nodiscard]] Expr first_total() const {
    const Exprs& shape = mma_.accumulator->buffer->shape;
    return Layout::dense({shape.begin(), shape.end() - 2})
               .offset_of(mma_.accumulator->indices().first(shape.size() - 2)) *
           total_slots();
  }

  [[nodiscard]] Expr own_total() const {
    return (row_ * choice_.columns + column_) * shape_.c.fragment.slots();
  }

  std::vector<Operand> operands(const Side& side) {
    std::unordered_map<Expr, Operand> known;
    std::vector<Operand> list;
    for (const Expr& value : side.values) {
      if (!known.contains(value))
        known[value] =
            side.wanted.is_in_registers() ? in_registers(value, side) : in_shared_memory(value, side);
      list.push_back(known.at(value));
    }
    return list;
  }

  Operand in_shared_memory(const Expr& value, const Side& side) {
    const TileWindow window = *window_in_tile(value, side.var, mma_.k);
    if (std::ranges::count(read_in_place_, window.tile) == 0) read_in_place_.push_back(window.tile);
    return {{substitute(value, {{side.var, side.position * side.length}, {mma_.k, step_ * shape_.k}})},
            window.transposed};
  }

  /// An asynchronous instruction keeps its registers until the wait, so each step has its own.
  Operand in_registers(const Expr& value, const Side& side) {
    const Exprs reads = loads_in(value);
    const std::string tensor = reads.empty() ? totals_->tensor : reads.back()->buffer->tensor;
    const int64_t each_step = side.fragments.slots();
    const Buffer fragments = make_registers(tensor + "_fragments", tensor, side.wanted.type,
                                            each_step * (is_asynchronous() ? choice_.steps : 1));
    const Expr first = is_asynchronous() ? step_ * each_step : Expr(0);
    const std::optional<TileWindow> window = window_in_tile(value, side.var, mma_.k);
    loads_.push_back(window && suits_ldmatrix(*window, side)
                         ? by_ldmatrix(words_of(fragments, first, each_step), value, *window, side)
                         : element_by_element(fragments, first, value, side));
    fragments_.push_back(fragments);
    const int slots = side.wanted.fragment.slots();
    return {words_of(fragments, first + side.position * slots, slots)};
  }

  [[nodiscard]] bool suits_ldmatrix(const TileWindow& window, const Side& side) const {
    if (!machine_.has_ldmatrix || side.wanted.type == f64 ||
        (window.transposed && size_of(side.wanted.type) != 2))
      return false;
    const int64_t chunk = widest_lanes(side.wanted.type);
    const bool is_padded = side.fragments.span(0) > side.var->range.high + 1 ||
                           choice_.steps * shape_.k > mma_.k->range.high + 1;
    return !is_padded && is_multiple(window.first_column, chunk) &&
           is_multiple(window.tile->shape.back(), chunk) && window.tile->wanted.elements % chunk == 0;
  }

  /// Each group of eight lanes names the rows of one word, which start where its wave's first lane has them.
  [[nodiscard]] Stmt by_ldmatrix(const Exprs& words, const Expr& value, const TileWindow& window,
                                 const Side& side) const {
    const int lanes = words[0]->type.lanes;
    const Expr lane = tiles_.thread(Scope::wave), first_lane = tiles_.thread(mma_.scope) - lane;
    Stmts loads;
    for (int64_t first = 0, count = 4; first < std::ssize(words); first += count) {
      while (first + count > std::ssize(words)) count /= 2;
      Exprs digits;
      Expr rest = (first + lane / 8 % count) * lanes;
      for (const Distribution::Digit& digit : side.fragments.slot_digits) {
        digits.push_back(rest % digit.count);
        rest = rest / digit.count;
      }
      Exprs start = side.fragments.element(2, first_lane, digits);
      start[window.transposed ? 1 : 0] = start[window.transposed ? 1 : 0] + lane % 8;
      const Exprs place =
          substitute(value->indices(), {{side.var, start[0]}, {mma_.k, step_ * shape_.k + start[1]}});
      loads.push_back(make(Ldmatrix{{words.begin() + first, words.begin() + first + count},
                                    load(window.tile, place, boolean(true), 4 * lanes),
                                    window.transposed}));
    }
    return block(loads);
  }

  /// In the padding, rows repeat the last one and are never stored, and terms are zero.
  [[nodiscard]] Stmt element_by_element(const Buffer& fragments, const Expr& first, const Expr& value,
                                        const Side& side) const {
    const Slots slots = tiles_.slots_of(side.fragments, 2, mma_.scope);
    const Expr k = step_ * shape_.k + slots.point[1];
    Stmt body = make(Store{
        fragments, {first + slots.number}, select(lt(k, mma_.k->var->extent), value, zero(value->type))});
    const bool converts = std::ranges::any_of(loads_in(value), [&](const Expr& read) {
      const bool is_packed = is_integer(read->dtype()) || is_float8(read->dtype());
      return is_distributed(read->buffer) ||
             (is_packed && read->buffer->space == Space::shared && size_of(value->dtype()) == 2);
    });
    tiles_.allow_in_slots(step_);
    body = tiles_.in_registers(
        body, {{side.var, slots.point_by_bits[0]}, {mma_.k, step_ * shape_.k + slots.point_by_bits[1]}},
        mma_.scope);
    body = substitute(body, {{side.var, minimum(slots.point[0], side.var->range.high)},
                             {mma_.k, minimum(k, mma_.k->range.high)}});
    // Conversions take pairs of values at a time.
    return slots.loops(body, converts && !slots.digits.empty());
  }

  [[nodiscard]] Stmt instruction(const Exprs& sums, const Operand& a, const Operand& b,
                                 bool from_zero = false) const {
    return make(MatrixMultiply{choice_.instruction, sums, a.places, b.places, a.is_transposed,
                               b.is_transposed, from_zero});
  }

  /// Matrix units truncate their sums. So the pieces of a split product, and 8-bit floats, add up from zero
  /// in `partial`, and ordinary additions, which round, take that to the totals from `first` on.
  [[nodiscard]] Stmt through(const Buffer& partial, const Stmt& multiplies, const Expr& first) const {
    return block({for_each_register(
                      partial, [&](const Expr& n) { return Store{partial, {n}, zero({partial->dtype})}; }),
                  multiplies, for_each_register(partial, [&](const Expr& n) {
                    return Store{totals_, {first + n}, load(totals_, {first + n}) + load(partial, {n})};
                  })});
  }

  [[nodiscard]] int64_t steps_in_a_run() const {
    return shape_.most_terms > 0 ? std::min<int64_t>(shape_.most_terms / shape_.k, choice_.steps)
                                 : choice_.steps;
  }

  [[nodiscard]] Buffer make_partial(int64_t count) const {
    const bool is_coarse =
        shape_.most_terms > 0 && !(mma_.starts_from_zero && steps_in_a_run() == choice_.steps);
    return mma_.a.size() > 1 || is_coarse
               ? make_registers(totals_->tensor + "_partial", totals_->tensor, totals_->dtype, count)
               : nullptr;
  }

  [[nodiscard]] Stmt multiply_step_by_step(const std::vector<Operand>& a,
                                           const std::vector<Operand>& b) const {
    const int slots = shape_.c.fragment.slots();
    const Buffer partial = make_partial(slots);
    const Expr first = first_total() + own_total();
    const Exprs sums = partial ? all_words_of(partial) : words_of(totals_, first, slots);
    Stmts chain;
    for (size_t n = 0; n < a.size(); ++n) chain.push_back(instruction(sums, a[n], b[n]));
    const Stmt multiplies =
        unrolled_loops({row_, column_}, partial ? through(partial, block(chain), first) : block(chain));
    return unrolled_loops({step_}, block({block(loads_), multiplies}));
  }

  [[nodiscard]] Stmt multiply_asynchronously(const std::vector<Operand>& a,
                                             const std::vector<Operand>& b) const {
    const Buffer partial = make_partial(total_slots());
    const Buffer& target = partial ? partial : totals_;
    const Exprs sums =
        words_of(target, (partial ? Expr(0) : first_total()) + own_total(), shape_.c.fragment.slots());
    const bool from_zero = partial || mma_.starts_from_zero;
    Exprs handed_over = from_zero ? Exprs{} : all_words_of(target);
    for (const Buffer& fragments : fragments_)
      std::ranges::copy(all_words_of(fragments), std::back_inserter(handed_over));
    Stmts runs;
    for (int64_t first = 0; first < choice_.steps; first += steps_in_a_run()) {
      Stmts code = {loads_.empty() || first > 0 ? block({}) : unrolled_loops({step_}, block(loads_)),
                    make(WgmmaSync{WgmmaSync::Step::fence, 0, handed_over})};
      for (size_t n = 0; n < a.size(); ++n) {
        Stmt one = instruction(sums, a[n], b[n]);
        if (from_zero && n == 0) one = branch(eq(step_, first), instruction(sums, a[n], b[n], true), one);
        code.push_back(unrolled_loops({step_, row_, column_},
                                      branch(le(first, step_) && lt(step_, first + steps_in_a_run()), one)));
      }
      code.push_back(make(WgmmaSync{WgmmaSync::Step::commit}));
      code.push_back(make(WgmmaSync{WgmmaSync::Step::wait, 0, all_words_of(target)}));
      runs.push_back(partial ? through(partial, block(code), first_total()) : block(code));
    }
    return block(runs);
  }

  const InstructionChoice& choice_;
  const Mma& mma_;
  const MatrixShape& shape_;
  const Machine& machine_;
  RegisterTiles& tiles_;
  std::vector<Buffer>& read_in_place_;
  Buffer totals_;
  Expr row_ = loop_variable("row", choice_.rows), column_ = loop_variable("column", choice_.columns);
  Expr step_ = loop_variable("step", choice_.steps);
  Stmts loads_;  // of the fragments of one step
  std::vector<Buffer> fragments_;
};

}  // namespace

Stmt expand_mma(const InstructionChoice& choice, const Machine& machine, RegisterTiles& tiles,
                std::vector<Buffer>& read_in_place) {
  return MmaExpansion(choice, machine, tiles, read_in_place).run();
}

}  // namespace lanewise::codegen
