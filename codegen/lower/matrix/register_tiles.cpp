#include "codegen/lower/matrix/register_tiles.h"

#include <algorithm>

#include "ir/nest/footprint.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Buffer make_registers(const std::string& name, const std::string& tensor, DType type, const Expr& count) {
  // Instructions take words. Wider vectors of 16-bit elements would only be taken apart again.
  return make_buffer({.name = name,
                      .tensor = tensor,
                      .dtype = type,
                      .shape = {count},
                      .space = local,
                      .alignment = is_storage_float(type) ? 4 : 16});
}

Stmt Slots::loops(const Stmt& body, bool lowest_is_vector) const {
  const Exprs outermost_first(digits.rbegin(), digits.rend() - (lowest_is_vector ? 1 : 0));
  return unrolled_loops(
      outermost_first,
      lowest_is_vector ? make(For{digits[0], digits[0]->var->extent, body, LoopKind::vectorized}) : body);
}

RegisterTiles::RegisterTiles(const Distributions& distributions, const Nest& nest, int wave_size)
    : distributions_(distributions),
      lane_(nest.thread_ids[0]),
      wave_(nest.thread_ids[1]),
      wave_size_(wave_size) {
  for (int weight = 1; weight < wave_size * waves_per_warpgroup; weight *= 2)
    bits_by_ids_[bits_.emplace_back(loop_variable("bit", 2))] = thread(Scope::warpgroup) / weight % 2;
}

Expr RegisterTiles::thread(Scope scope) const {
  return scope == Scope::warpgroup ? lane_ + wave_ * wave_size_ : lane_;
}

Expr RegisterTiles::thread_by_bits(Scope scope) const {
  const int threads = wave_size_ * (scope == Scope::warpgroup ? waves_per_warpgroup : 1);
  Expr sum = 0;
  for (int n = 0; 1 << n < threads; ++n) sum = sum + bits_[n] * (int64_t{1} << n);
  return sum;
}

Slots RegisterTiles::slots_of(const Distribution& points, size_t rank, Scope scope) {
  Slots slots = {.number = 0};
  int64_t weight = 1;
  for (const Distribution::Digit& digit : points.slot_digits) {
    slot_digits_.insert(slots.digits.emplace_back(loop_variable("slot", digit.count)));
    slots.number = slots.number + slots.digits.back() * weight;
    weight *= digit.count;
  }
  slots.point = points.element(rank, thread(scope), slots.digits);
  slots.point_by_bits = points.element(rank, thread_by_bits(scope), slots.digits);
  return slots;
}

Buffer RegisterTiles::registers_of(const Buffer& tile) {
  Buffer& registers = registers_[tile];
  if (!registers)
    registers = make_registers(tile->name, tile->tensor, tile->dtype, distributions_.tiles.at(tile).slots());
  return registers;
}

Distribution::Holder RegisterTiles::holder_of(const Buffer& tile, std::span<const Expr> indices,
                                              const Substitution& at, Scope scope) const {
  return distributions_.tiles.at(tile).holder(substitute(indices, at), thread_by_bits(scope));
}

/// A register's number must be the same in all lanes. So where it depends on a lane's bits, each candidate is
/// fetched, and the lane picks its own.
Expr RegisterTiles::select_by_bits(const Buffer& registers, const Expr& slot, const Expr& lane,
                                   Stmts& shuffles) const {
  if (const auto bit = std::ranges::find_if(bits_, [&](const Expr& other) { return uses(slot, other); });
      bit != bits_.end()) {
    const Expr if_clear = select_by_bits(registers, substitute(slot, {{*bit, 0}}), lane, shuffles);
    const Expr if_set = select_by_bits(registers, substitute(slot, {{*bit, 1}}), lane, shuffles);
    return select(eq(bits_by_ids_.at(*bit), 0), if_clear, if_set);
  }
  if (!lane.defined()) return load(registers, {slot});
  const Shuffle shuffle = {variable(registers->tensor + "_value", {registers->dtype}),
                           load(registers, {slot}), ShuffleMode::index, substitute(lane, bits_by_ids_)};
  shuffles.push_back(make(shuffle));
  return shuffle.var;
}

Expr RegisterTiles::fetch(const Expr& read, const Substitution& at, Scope scope, const Exprs& inner_loops,
                          Stmts& shuffles) {
  constexpr int most_selecting_bits = 2;
  const auto [holder, slot] = holder_of(read->buffer, read->indices(), at, scope);
  int selecting_bits = 0;
  for (const Expr& var : free_variables(slot)) {
    selecting_bits += bits_by_ids_.contains(var) ? 1 : 0;
    if (!bits_by_ids_.contains(var) && !slot_digits_.contains(var) &&
        !distributions_.unrollable.contains(var))
      return {};
  }
  if (slot->reads_memory || holder->reads_memory || selecting_bits > most_selecting_bits) return {};
  const Expr own = thread_by_bits(scope);
  const bool is_own = holder == own;
  if (!is_own && (holder / wave_size_ != own / wave_size_ || uses_any(holder, inner_loops) ||
                  uses_any(slot, inner_loops)))
    return {};
  const Expr value =
      select_by_bits(registers_of(read->buffer), slot, is_own ? Expr() : holder % wave_size_, shuffles);
  return select(read->predicate(), value, zero(read->type));
}

Stmt RegisterTiles::in_registers(const Stmt& body, const Substitution& at, Scope scope) {
  Exprs inner_loops;
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* loop = as<For>(s)) inner_loops.push_back(loop->var);
  });
  Stmts code;
  const Stmt reading = Rewriter([&](const Expr& e) {
    if (!is_distributed(e->buffer)) return e;
    const Expr value = fetch(e, at, scope, inner_loops, code);
    if (!value.defined()) unreachable_.push_back(e->buffer);
    return value.defined() ? value : e;
  })(body);
  code.push_back(rewrite_stmts(reading, [&](const Stmt& s) {
    const auto* store = as<Store>(s);
    if (store == nullptr || !is_distributed(store->buffer)) return s;
    const auto [holder, slot] = holder_of(store->buffer, store->indices, at, scope);
    invariant(holder == thread_by_bits(scope), "a thread writes an element that it does not hold");
    return make(Store{registers_of(store->buffer), {slot}, store->value, store->predicate});
  }));
  return block(code);
}

}  // namespace lanewise::codegen
