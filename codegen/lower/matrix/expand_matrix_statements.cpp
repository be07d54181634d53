#include <fmt/format.h>

#include <algorithm>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/lower/matrix/expand_mma.h"
#include "codegen/lower/matrix/fuse_references.h"
#include "codegen/lower/matrix/slot_offsets.h"
#include "codegen/lower/passes.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

class Expansion {
 public:
  Expansion(const Distributions& distributions, const Nest& nest, const Machine& machine)
      : distributions_(distributions), machine_(machine), tiles_(distributions, nest, machine.wave_size) {}

  /// The result holds only if no tile turns out to be unreachable.
  Stmt run(const Stmt& body) {
    Stmt expanded = expand(body);
    for (const Buffer& tile : read_in_place_) expanded = replace_tile(expanded, tile, with_tma_swizzle(tile));
    return expanded;
  }

  [[nodiscard]] const std::vector<Buffer>& unreachable() const { return tiles_.unreachable(); }

 private:
  Stmt expand(const Stmt& s) {
    if (const auto* mma = as<Mma>(s))
      return expand_mma(distributions_.instructions.at(mma), machine_, tiles_, read_in_place_);
    if (const auto* loop = as<TileLoop>(s)) return expand(*loop);
    if (const auto* list = as<Block>(s)) return expand(*list);
    const Stmt inside = map_children(s, [&](const Stmt& child) { return expand(child); });
    if (as<Produce>(inside) == nullptr) return inside;
    Produce produce = *as<Produce>(inside);
    for (Buffer& tile : produce.buffers)
      tile = distributions_.tiles.contains(tile) ? tiles_.registers_of(tile) : tile;
    return make(std::move(produce));
  }

  /// Products that follow each other have nothing in common but operands, so they share their wait.
  Stmt expand(const Block& list) {
    Stmts code;
    bool follows_product = false;
    for (const Stmt& s : list.body) {
      Stmts own = statements(expand(s));
      const bool is_product = as<Mma>(s) != nullptr && as<WgmmaSync>(own.back()) != nullptr;
      if (is_product && follows_product) {
        WgmmaSync wait = *as<WgmmaSync>(own.back());
        std::ranges::copy(as<WgmmaSync>(code.back())->registers, std::back_inserter(wait.registers));
        own.back() = make(std::move(wait));
        code.pop_back();
      }
      code.insert(code.end(), own.begin(), own.end());
      follows_product = is_product;
    }
    return block(code);
  }

  /// Across the threads that hold shares of one total.
  [[nodiscard]] Stmt combine_shares(AllReduce all) const {
    int64_t weight = 1;
    for (const Distribution::Digit& digit : distributions_.tiles.at(all.registers[0]->buffer).thread_digits) {
      if (digit.dimension == Distribution::partial && weight < machine_.wave_size)
        all.lane_bits |= static_cast<int>((digit.count - 1) * weight);
      if (digit.dimension == Distribution::partial && weight >= machine_.wave_size) all.axes = {warp};
      weight *= digit.count;
    }
    return all.lane_bits == 0 && all.axes.empty() ? block({}) : make(std::move(all));
  }

  /// A point in the padding adds no term, and has no effect outside the registers. Nor has a second replica.
  [[nodiscard]] Stmt guard(const Stmt& body, const Expr& is_term, const Expr& has_effects) const {
    return rewrite_stmts(body, [&](const Stmt& s) {
      return match(
          s, [&](const Print&) { return branch(has_effects, s); },
          [&](const AllReduce& all) { return combine_shares(all); },
          [&](Store store) {
            store.predicate = store.predicate && (store.buffer->space != local   ? has_effects
                                                  : is_distributed(store.buffer) ? is_term
                                                                                 : boolean(true));
            return make(std::move(store));
          },
          [&](const auto&) { return s; });
    });
  }

  /// Each thread runs the points that it holds. It walks a reduction serially where no tile spreads that.
  Stmt expand(const TileLoop& loop) {
    const Exprs coordinates = coordinates_of(loop);
    const Distribution& points = distributions_.loops.at(&loop);
    const Slots slots = tiles_.slots_of(points, coordinates.size(), loop.scope);
    Substitution by_bits, clamped;
    Exprs serial;
    Expr is_term = boolean(true), is_real = boolean(true);
    for (size_t n = 0; n < coordinates.size(); ++n) {
      const Expr& var = coordinates[n];
      const bool is_reduced = n >= loop.parallel.size();
      if (is_reduced && points.span(static_cast<int>(n)) == 1) {
        serial.insert(serial.begin(), var);
        continue;
      }
      by_bits[var] = slots.point_by_bits[n];
      clamped[var] = minimum(slots.point[n], var->range.high);
      Expr& is_inside = is_reduced ? is_term : is_real;
      is_inside = is_inside && lt(slots.point[n], var->var->extent);
    }
    Stmt body =
        guard(loop.body, is_term, is_term && is_real && points.is_first_replica(tiles_.thread(loop.scope)));
    body =
        with_slot_offsets(substitute(tiles_.in_registers(body, by_bits, loop.scope), clamped), slots.digits);
    const bool has_vectors = loop.reduced.empty() && !points.slot_digits.empty() &&
                             points.slot_digits[0].step == 1 &&
                             points.slot_digits[0].dimension + 1 == std::ssize(coordinates);
    body = slots.loops(body, has_vectors);
    for (const Expr& var : serial) body = make(For{var, var->var->extent, body});
    return body;
  }

  const Distributions& distributions_;
  const Machine& machine_;
  RegisterTiles tiles_;
  std::vector<Buffer> read_in_place_;
};

/// The conversion that always works: each wave or warpgroup gets a copy of the tile in shared memory.
Stmt in_shared_memory(const Stmt& body, const Buffer& tile, const Nest& nest) {
  const bool in_waves = tile->scope == Scope::wave;
  BufferNode copies = *stack_of(tile, nest.block[2] * (in_waves ? nest.block[1] : 1));
  copies.name = tile->tensor + "_shared";
  copies.space = shared;
  copies.scope = Scope::thread;
  const auto id = [&](size_t d) { return nest.block[d] > 1 ? nest.thread_ids[d] : Expr(0); };
  return replace_tile(body, tile, make_buffer(std::move(copies)),
                      in_waves ? id(2) * nest.block[1] + id(1) : id(2));
}

void note_operands_in_registers(const Stmt& body, const Distributions& distributions,
                                std::vector<FallBack>& fall_backs) {
  for_each_stmt(body, [&](const Stmt& s) {
    if (as<Mma>(s) == nullptr) return;
    const InstructionChoice& choice = distributions.instructions.at(as<Mma>(s));
    if (choice.why_in_registers.empty()) return;
    fall_backs.push_back({FallBack::Lost::shared_operand, choice.mma.a[0]->buffer->tensor,
                          choice.why_in_registers,
                          "Give cache_shared no layout=, and an order= that puts the reduction last."});
  });
}

}  // namespace

Stmt expand_matrix_statements(Stmt body, const Nest& nest, const Machine& machine,
                              std::vector<FallBack>& fall_backs) {
  if (!contains<TileLoop>(body)) return body;
  for (;;) {
    const Stmt fused = fuse_references(body);
    const Distributions distributions = distribute_tiles(fused, machine);
    std::vector<Buffer> evicted = distributions.undistributable;
    const bool is_written_unevenly = !evicted.empty();
    if (!is_written_unevenly) {
      Expansion expansion(distributions, nest, machine);
      Stmt expanded = expansion.run(fused);
      evicted = expansion.unreachable();
      if (evicted.empty()) {
        note_operands_in_registers(fused, distributions, fall_backs);
        return expanded;
      }
    }
    // One at a time, since its readers may then follow other tiles.
    const Buffer& tile = evicted[0];
    if (distributions.totals.contains(tile)) {
      throw Refusal(
          fmt::format("the totals of {} stay in registers, so the loops inside its reduction need constant "
                      "extents; split them, and move their outer parts outside it",
                      tile->tensor));
    }
    fall_backs.push_back(
        {FallBack::Lost::registers, tile->tensor,
         is_written_unevenly
             ? "its loops do not cover it in whole fragments"
             : "its readers need elements that other waves hold, or at places that are not fixed",
         "split so that its loops are multiples of the instruction's sides, and read each row where it was "
         "computed."});
    body = in_shared_memory(body, tile, nest);
  }
}

}  // namespace lanewise::codegen
