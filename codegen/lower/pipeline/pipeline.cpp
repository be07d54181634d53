#include <algorithm>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/affine.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A Produce that is one Store in loops of constant extent.
struct Fill {
  std::vector<For> loops;
  Store store;

  static std::optional<Fill> of(const Stmt& s) {
    const auto* produce = as<Produce>(s);
    if (produce == nullptr) return std::nullopt;
    Fill fill;
    Stmt inner = produce->body;
    for (const For* loop = nullptr; (loop = as<For>(inner)) != nullptr; inner = loop->body) {
      if (loop->extent->op != Op::Const) return std::nullopt;
      fill.loops.push_back(*loop);
    }
    if (as<Store>(inner) == nullptr) return std::nullopt;
    fill.store = *as<Store>(inner);
    for (For& loop : fill.loops) {
      if (loop.kind == LoopKind::serial && fill.fits_registers()) loop.kind = LoopKind::unrolled;
    }
    return fill;
  }

  /// A longer fill of shared memory would only spill, so it stays a loop and goes straight to its slot.
  [[nodiscard]] bool fits_registers() const {
    constexpr int64_t most_elements = 128;
    Exprs extents;
    for (const For& loop : loops) extents.push_back(loop.extent);
    return store.buffer->space == local || product(extents)->range.high <= most_elements;
  }

  [[nodiscard]] Stmt around(Stmt body) const {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
      body = make(For{loop->var, loop->extent, body, loop->kind});
    return body;
  }

  /// Registers that can hold what a thread moves in one fill.
  [[nodiscard]] Expr make_staging() const {
    Exprs vars;
    for (const For& loop : loops) vars.push_back(loop.var);
    return registers_like({store.value}, store.buffer->tensor + "_ahead", vars, store.buffer->tensor)[0];
  }

  [[nodiscard]] Stmt store_from(const Expr& value) const {
    return around(make(Store{store.buffer, store.indices, value, store.predicate}));
  }

  /// Whether TMA can carry it. Four bytes at a time pays only where it buys a deeper pipeline.
  [[nodiscard]] bool suits_async_copy(int buffers) const {
    if (store.value->op != Op::Load || store.value->buffer->space != Space::global || loops.empty())
      return false;
    const For& lanes = loops.back();
    // Lanes may run on from one short row into the next.
    const Expr place = store.buffer->layout.offset_of(store.indices);
    const bool is_vector = lanes.kind == LoopKind::vectorized && Affine(place).coefficient_of(lanes.var) == 1;
    const int64_t bytes = store.value->type.bytes() * (is_vector ? *as_integer(lanes.extent) : 1);
    return bytes >= widest_access_bytes || (bytes >= 4 && buffers > 2);
  }
};

/// The parts of a pipelined loop. Those that fetch are written for the trip `loop.var`.
struct Parts {
  For loop;
  Stmts warm_up;  // for register rings
  Stmts start;    // begins the fills of shared rings
  Stmts finish;   // completes those that go through registers
  Stmts body;
  std::vector<Buffer> rings;
  bool is_async = false;

  /// `code`, for the trip `trip`, if the loop has it.
  [[nodiscard]] Stmt for_trip(const Stmt& code, const Expr& trip) const {
    if (trip->range.low >= loop.extent->range.high) return block({});
    return branch(lt(trip, loop.extent), substitute(code, {{loop.var, trip}}));
  }
};

class Pipeliner {
 public:
  Pipeliner(const Machine& machine, std::vector<Buffer>& rings) : machine_(machine), rings_(rings) {}

  Stmt run(const Stmt& s, bool is_repeated) {
    const auto* loop = as<For>(s);
    if (loop == nullptr || loop->buffers == 1) {
      const bool repeats = loop != nullptr && loop->extent != Expr(1);
      return map_children(s, [&](const Stmt& child) { return run(child, is_repeated || repeats); });
    }
    const Parts parts = take_apart(with_room_ahead(*loop));
    if (parts.rings.empty())
      return block({block(parts.warm_up), with_body(parts.loop, run(block(parts.body), true))});
    return assemble(parts, is_repeated);
  }

 private:
  static Stmt with_body(const For& loop, const Stmt& body) {
    return make(For{loop.var, loop.extent, body, loop.kind});
  }

  /// Ring slots are also worked out for trips past the last, so they must not be simplified by the loop's
  /// range.
  static For with_room_ahead(For loop) {
    const Expr trip = index_variable(loop.var->var->name, loop.var->range + Interval{0, loop.buffers},
                                     loop.var->var->extent);
    loop.body = substitute(loop.body, {{loop.var, trip}});
    loop.var = trip;
    return loop;
  }

  /// A fill can run early unless it reads what the loop writes.
  static std::optional<Fill> early_fill(const Stmt& s, const For& loop) {
    std::optional<Fill> fill = Fill::of(s);
    if (!fill) return fill;
    const Exprs reads = loads_in(s);
    for_each_stmt(loop.body, [&](const Stmt& inner) {
      if (std::ranges::count(reads, written_by(inner), [](const Expr& read) { return read->buffer; }) > 0)
        fill.reset();
    });
    return fill;
  }

  Parts take_apart(const For& loop) {
    Parts parts = {loop};
    std::unordered_map<Buffer, Buffer> ring_for;
    for (const Stmt& s : statements(loop.body)) {
      std::optional<Fill> fill = early_fill(s, loop);
      if (!fill) {
        parts.body.push_back(s);
      } else if (fill->store.buffer->space == local) {
        add_register_ring(parts, *fill);
      } else {
        const Buffer tile = fill->store.buffer;
        ring_for[tile] = add_shared_ring(parts, *fill);
      }
    }
    parts.body = statements(rewrite_accesses(block(parts.body), [&](Access access, bool /*is_write*/) {
      if (!ring_for.contains(access.buffer)) return access;
      access.buffer = ring_for.at(access.buffer);
      access.indices.insert(access.indices.begin(), loop.var % loop.buffers);
      return access;
    }));
    return parts;
  }

  /// Values move down a queue of registers; in unrolled code the moves are only renamings.
  static void add_register_ring(Parts& parts, const Fill& fill) {
    const int ahead = parts.loop.buffers - 1;
    Exprs queue;
    Stmts moves;
    for (int n = 0; n < ahead; ++n) {
      queue.push_back(fill.make_staging());
      moves.push_back(n == 0 ? fill.store_from(queue[0]) : fill.around(assign({queue[n - 1]}, {queue[n]})));
      parts.warm_up.push_back(parts.for_trip(fill.around(assign({queue[n]}, {fill.store.value})), n));
    }
    moves.push_back(
        parts.for_trip(fill.around(assign({queue.back()}, {fill.store.value})), parts.loop.var + ahead));
    parts.body.push_back(make(Produce{{fill.store.buffer}, block(moves)}));
  }

  Buffer add_shared_ring(Parts& parts, Fill fill) {
    const For& loop = parts.loop;
    fill.store.buffer = ring_of(fill.store.buffer, loop.buffers);
    fill.store.indices.insert(fill.store.indices.begin(), loop.var % loop.buffers);
    if (machine_.has_async_copy && fill.suits_async_copy(loop.buffers)) {
      const Store& store = fill.store;
      parts.start.push_back(
          fill.around(make(AsyncCopy{store.buffer, store.indices, store.value, store.predicate})));
      parts.is_async = true;
    } else if (!fill.fits_registers()) {
      parts.start.push_back(fill.store_from(fill.store.value));
    } else {
      const Expr staging = fill.make_staging();
      parts.start.push_back(fill.around(assign({staging}, {fill.store.value})));
      parts.finish.push_back(fill.store_from(staging));
    }
    parts.rings.push_back(fill.store.buffer);
    rings_.push_back(fill.store.buffer);
    return fill.store.buffer;
  }

  Stmt assemble(const Parts& parts, bool is_repeated) {
    const For& loop = parts.loop;
    const int ahead = loop.buffers - 1;
    const auto if_async = [&](StmtVariant s) { return parts.is_async ? make(std::move(s)) : block({}); };
    const Stmt start = block(parts.start), finish = block(parts.finish), commit = if_async(AsyncCommit{});
    const auto wait = [&](int pending) { return block({if_async(AsyncWait{pending}), make(Barrier{})}); };
    const auto begin = [&](const Expr& trip) { return block({parts.for_trip(start, trip), commit}); };
    // A later compiler sinks loads toward their use, which exposes their latency. In PTX a fence holds them
    // at the top of the body. Elsewhere they start at the end of the trip before, behind the loop's back
    // edge.
    const bool is_fenced = machine_.honours_schedule_fences;

    Stmts prologue = parts.warm_up;
    for (int trip = 0; trip < ahead; ++trip)
      prologue.push_back(block({parts.for_trip(block({start, finish}), trip), commit}));
    prologue.push_back(is_fenced ? wait(ahead - 1) : block({begin(ahead), wait(ahead)}));

    // Past the end, stale registers go to a slot that nobody uses. That is cheaper than a second branch.
    const Expr next = loop.var + ahead;
    const Stmt advance = block({substitute(finish, {{loop.var, next}}), wait(ahead - 1)});
    const Stmt head = is_fenced ? block({begin(next), make(ScheduleFence{})}) : block({});
    const Stmt tail = is_fenced ? block({}) : begin(next + 1);
    std::optional<Stmt> body = overlap_inner_ring(parts, advance, tail, prologue);
    const bool reads_after_barrier = body.has_value();
    if (!body) body = block({run(block(parts.body), true), advance, tail});
    return block({block(prologue), with_body(loop, block({head, *body})),
                  is_repeated && reads_after_barrier ? make(Barrier{}) : block({})});
  }

  /// Lets a ring of fragments outlive each tile: the first of the next tile load during the last step of this
  /// one.
  std::optional<Stmt> overlap_inner_ring(const Parts& outer, const Stmt& advance, const Stmt& tail,
                                         Stmts& prologue) {
    const For* inner = outer.body.size() == 1 ? as<For>(outer.body[0]) : nullptr;
    if (inner == nullptr || inner->buffers != 2 || inner->kind != LoopKind::unrolled ||
        inner->extent == Expr(0))
      return std::nullopt;
    const Expr &tile = outer.loop.var, &step = inner->var;
    const auto is_ring = [&](const Expr& read) { return std::ranges::count(outer.rings, read->buffer) > 0; };
    const auto only_slot_moves = [&](const Expr& read) {
      return is_ring(read) && std::ranges::none_of(std::span(read->args).subspan(1),
                                                   [&](const Expr& e) { return uses(e, tile); });
    };
    Stmts body, fetches;
    size_t last_take = 0;
    for (const Stmt& s : statements(inner->body)) {
      const std::optional<Fill> fill = early_fill(s, *inner);
      if (fill && fill->store.buffer->space == local && fill->store.value->op == Op::Load &&
          only_slot_moves(fill->store.value)) {
        const Expr staging = fill->make_staging();
        body.push_back(make(Produce{{fill->store.buffer}, fill->store_from(staging)}));
        fetches.push_back(fill->around(assign({staging}, {fill->store.value})));
        last_take = body.size();
      } else if (fill || std::ranges::any_of(loads_in(s), is_ring)) {
        return std::nullopt;
      } else {
        body.push_back(s);
      }
    }
    if (fetches.empty()) return std::nullopt;
    const auto fetch = [&](const Expr& at_tile, const Expr& at_step) {
      return substitute(block(fetches), {{tile, at_tile}, {step, at_step}});
    };
    prologue.push_back(fetch(0, 0));
    const Stmt ahead = branch(lt(step + 1, inner->extent), fetch(tile, step + 1),
                              block({advance, fetch(tile + 1, 0), tail}));
    body.insert(body.begin() + static_cast<ptrdiff_t>(last_take), ahead);
    return with_body(*inner, run(block(body), true));
  }

  const Machine& machine_;
  std::vector<Buffer>& rings_;
};

}  // namespace

Stmt pipeline(const Stmt& body, const Machine& machine, std::vector<Buffer>& rings) {
  return Pipeliner(machine, rings).run(body, false);
}

}  // namespace lanewise::codegen
