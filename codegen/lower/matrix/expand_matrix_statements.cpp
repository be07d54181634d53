#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/footprint.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

Buffer registers(const std::string& name, const std::string& tensor, DType type, const Expr& count) {
  return make_buffer({.name = name, .tensor = tensor, .dtype = type, .shape = {count}, .space = local});
}

/// Loads of `count` registers from `first` on, 32 bits at a time.
Exprs words_of(const Buffer& buffer, const Expr& first, int64_t count) {
  const int lanes = 4 / size_of(buffer->dtype);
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

/// One Mma, and the Copies that begin and end its accumulator.
class Expansion {
 public:
  /// Adds the tiles that its instructions read from shared memory to `read_in_place`.
  Expansion(const Mma& mma, const Nest& nest, const Machine& machine, std::vector<Buffer>& read_in_place)
      : choice_(choose_instruction(mma, machine)),
        mma_(choice_.mma),
        shape_(*choice_.instruction),
        whole_(mma.accumulator->buffer),
        loads_matrices_(machine.has_ldmatrix),
        thread_(nest.thread_ids[0]),
        read_in_place_(read_in_place) {
    const Expr& wave = nest.thread_ids[1];
    if (shape_.scope == Scope::warpgroup) thread_ = thread_ + wave * machine.wave_size;
    if (choice_.waves > 1) first_row_ = wave * (choice_.rows * shape_.m);
    totals_ = registers(whole_->name, whole_->tensor, whole_->dtype,
                        product(outer(whole_->shape)) * box_registers());
  }

  [[nodiscard]] Stmt expand(const Stmt& s) {
    if (const auto* mma = as<Mma>(s); mma != nullptr && mma->accumulator->buffer == whole_)
      return shape_.scope == Scope::wave ? multiply_in_waves() : multiply_in_warpgroups();
    const auto* copy = as<Copy>(s);
    return copy != nullptr && std::ranges::count(copy->coordinates, mma_.m) > 0 ? spread(copy->element) : s;
  }

 private:
  static Exprs outer(std::span<const Expr> list) { return {list.begin(), list.end() - 2}; }
  [[nodiscard]] int64_t box_registers() const { return choice_.rows * choice_.columns * shape_.c.slots(); }
  [[nodiscard]] Expr place_in_box() const { return (row_ * choice_.columns + column_) * shape_.c.slots(); }
  [[nodiscard]] Expr box_start(std::span<const Expr> indices) const {
    return Layout::dense(outer(whole_->shape)).offset_of(outer(indices)) * box_registers();
  }

  /// Each thread does `element` for the part of the box that it holds.
  [[nodiscard]] Stmt spread(const Store& element) const {
    const Fragment::Digit& lowest = shape_.c.slot_digits[0];
    const int run = (choice_.is_turned ? lowest.row : lowest.column) == 1 ? lowest.count : 1;
    const Expr group = loop_variable("fragment", shape_.c.slots() / run),
               lane = loop_variable("element", run);
    const Expr slot = group * run + lane;
    Stmt body = rewrite_accesses(make(element), [&](Access access, bool /*is_write*/) {
      if (access.buffer != whole_) return access;
      return Access{totals_, {box_start(access.indices) + place_in_box() + slot}, access.predicate};
    });
    const auto [down, across] = shape_.c.element(thread_, slot);
    const Expr m = first_row_ + row_ * shape_.m + down, n = column_ * shape_.n + across;
    if (Store store = *as<Store>(body); store.buffer != totals_) {
      store.predicate = store.predicate && lt(m, mma_.m->var->extent) && lt(n, mma_.n->var->extent);
      body = make(std::move(store));
    }
    body = substitute(body,
                      {{mma_.m, minimum(m, mma_.m->range.high)}, {mma_.n, minimum(n, mma_.n->range.high)}});
    return unrolled_loops({row_, column_, group}, make(For{lane, run, body, LoopKind::vectorized}));
  }

  /// One operand's fragments for a step along k.
  struct Side {
    Expr var, first;
    const Fragment& fragment;
    int length;
    int64_t count;
  };

  [[nodiscard]] bool suits_ldmatrix(const std::optional<TileWindow>& window, const Side& side) const {
    if (!loads_matrices_ || !window || (window->transposed && size_of(shape_.operand) != 2)) return false;
    const int64_t chunk = widest_lanes(shape_.operand);
    const bool is_padded = side.first->range.high + side.count * side.length > side.var->range.high + 1 ||
                           choice_.steps * shape_.k > mma_.k->range.high + 1;
    return !is_padded && is_multiple(window->first_column, chunk) &&
           is_multiple(window->tile->shape.back(), chunk) && window->tile->wanted.elements % chunk == 0;
  }

  [[nodiscard]] Stmt load_matrices(const Buffer& fragments, const Expr& operand, const TileWindow& window,
                                   const Side& side) const {
    const Exprs words = all_words_of(fragments);
    const int lanes = words[0]->type.lanes;
    Stmts loads;
    for (int64_t first = 0, count = 4; first < std::ssize(words); first += count) {
      while (first + count > std::ssize(words)) count /= 2;
      const Expr slot = (first + thread_ / 8 % count) * lanes;
      auto [row, k] = side.fragment.element(Expr(0), slot % side.fragment.slots());
      (window.transposed ? k : row) = (window.transposed ? k : row) + thread_ % 8;
      const Exprs place = substitute(
          operand->indices(), {{side.var, side.first + slot / side.fragment.slots() * side.length + row},
                               {mma_.k, step_ * shape_.k + k}});
      loads.push_back(make(Ldmatrix{{words.begin() + first, words.begin() + first + count},
                                    load(window.tile, place, boolean(true), 4 * lanes),
                                    window.transposed}));
    }
    return block(loads);
  }

  /// Past the box, rows repeat the last one and are never stored, and terms are zero.
  [[nodiscard]] Stmt gather(const Buffer& fragments, const Expr& operand, const Side& side) const {
    return for_each_register(fragments, [&](const Expr& n) {
      const auto [down, along] = side.fragment.element(thread_, n % side.fragment.slots());
      const Expr row = side.first + n / side.fragment.slots() * side.length + down,
                 k = step_ * shape_.k + along;
      const Expr value = substitute(operand, {{side.var, minimum(row, side.var->range.high)},
                                              {mma_.k, minimum(k, mma_.k->range.high)}});
      return Store{fragments, {n}, select(lt(k, mma_.k->var->extent), value, zero(value->type))};
    });
  }

  /// The words of the fragment number `position`, for each of `operands`.
  std::vector<Exprs> fetch(const Exprs& operands, const Side& side, const Expr& position, Stmts& code) const {
    std::unordered_map<Expr, Buffer> loaded;
    std::vector<Exprs> words;
    for (const Expr& operand : operands) {
      Buffer& fragments = loaded[operand];
      if (!fragments) {
        const Exprs reads = loads_in(operand);
        const std::string tensor = reads.empty() ? whole_->tensor : reads.back()->buffer->tensor;
        fragments =
            registers(tensor + "_fragments", tensor, shape_.operand, side.count * side.fragment.slots());
        const std::optional<TileWindow> window = window_in_tile(operand, side.var, mma_.k);
        code.push_back(suits_ldmatrix(window, side) ? load_matrices(fragments, operand, *window, side)
                                                    : gather(fragments, operand, side));
      }
      words.push_back(words_of(fragments, position * side.fragment.slots(), side.fragment.slots()));
    }
    return words;
  }

  /// Matrix units truncate their sums. So the parts of a split product gather from zero in `partial`, and
  /// ordinary additions, which round, take that to the totals from `first` on.
  [[nodiscard]] Stmt through(const Buffer& partial, const Stmt& multiplies, const Expr& first) const {
    return block({for_each_register(
                      partial, [&](const Expr& n) { return Store{partial, {n}, zero({partial->dtype})}; }),
                  multiplies, for_each_register(partial, [&](const Expr& n) {
                    return Store{totals_, {first + n}, load(totals_, {first + n}) + load(partial, {n})};
                  })});
  }

  [[nodiscard]] Buffer make_partial(int64_t count) const {
    return mma_.a.size() > 1 ? registers(whole_->tensor + "_partial", whole_->tensor, whole_->dtype, count)
                             : nullptr;
  }

  [[nodiscard]] Stmt multiply_in_waves() const {
    Stmts code, chain;
    const auto a = fetch(mma_.a, {mma_.m, first_row_, shape_.a, shape_.m, choice_.rows}, row_, code);
    const auto b = fetch(mma_.b, {mma_.n, 0, shape_.b, shape_.n, choice_.columns}, column_, code);
    const Buffer partial = make_partial(shape_.c.slots());
    const Expr first = box_start(mma_.accumulator->indices()) + place_in_box();
    const Exprs sums = partial ? all_words_of(partial) : words_of(totals_, first, shape_.c.slots());
    for (size_t n = 0; n < a.size(); ++n)
      chain.push_back(make(MatrixMultiply{choice_.instruction, sums, a[n], b[n]}));
    code.push_back(
        unrolled_loops({row_, column_}, partial ? through(partial, block(chain), first) : block(chain)));
    return unrolled_loops({step_}, block(code));
  }

  /// The first element that an instruction reads, and whether k runs across the tile's rows.
  std::pair<Expr, bool> in_place(const Expr& operand, const Expr& side, const Expr& start) {
    const TileWindow window = *window_in_tile(operand, side, mma_.k);
    if (std::ranges::count(read_in_place_, window.tile) == 0) read_in_place_.push_back(window.tile);
    return {substitute(operand, {{side, start}, {mma_.k, step_ * shape_.k}}), window.transposed};
  }

  Stmt multiply_in_warpgroups() {
    const Buffer partial = make_partial(box_registers());
    const Buffer& target = partial ? partial : totals_;
    const Expr first = box_start(mma_.accumulator->indices());
    const Exprs sums = words_of(target, (partial ? Expr(0) : first) + place_in_box(), shape_.c.slots());
    Stmts code = {make(WgmmaSync{WgmmaSync::Step::fence, 0, all_words_of(target)})};
    for (size_t n = 0; n < mma_.a.size(); ++n) {
      const auto [a, a_transposed] = in_place(mma_.a[n], mma_.m, row_ * shape_.m);
      const auto [b, b_transposed] = in_place(mma_.b[n], mma_.n, column_ * shape_.n);
      code.push_back(unrolled_loops(
          {step_, row_, column_},
          make(MatrixMultiply{choice_.instruction, sums, {a}, {b}, a_transposed, b_transposed})));
    }
    code.push_back(make(WgmmaSync{WgmmaSync::Step::commit}));
    code.push_back(make(WgmmaSync{WgmmaSync::Step::wait, 0, all_words_of(target)}));
    return partial ? through(partial, block(code), first) : block(code);
  }

  InstructionChoice choice_;
  const Mma& mma_;
  const MatrixShape& shape_;
  Buffer whole_, totals_;
  bool loads_matrices_;
  Expr thread_, first_row_ = 0;
  Expr row_ = loop_variable("row", choice_.rows), column_ = loop_variable("column", choice_.columns);
  Expr step_ = loop_variable("step", choice_.steps);
  std::vector<Buffer>& read_in_place_;
};

}  // namespace

Stmt expand_matrix_statements(const Nest& nest, const Machine& machine) {
  Stmt body = nest.body;
  std::vector<Buffer> read_in_place;
  for_each_stmt(nest.body, [&](const Stmt& original) {
    if (as<Mma>(original) == nullptr) return;
    Expansion expansion(*as<Mma>(original), nest, machine, read_in_place);
    body = rewrite_stmts(body, [&](const Stmt& s) { return expansion.expand(s); });
  });
  for (const Buffer& tile : read_in_place) body = replace_tile(body, tile, with_tma_swizzle(tile));
  return body;
}

}  // namespace lanewise::codegen
