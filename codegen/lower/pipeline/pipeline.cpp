// The pipeliner. Each fill of a pipelined loop gets a ring of tiles, and runs ahead of its readers by TMA,
// cp.async or ordinary loads. One loop may mix them.
//
// 1. TMA's fills move to a role of their own, which runs ahead as far as its rings allow.
// 2. What the threads fill themselves is started a fixed number of trips early, in the same loop.
// 3. The roles are joined again.
#include <algorithm>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/lower/pipeline/fill.h"
#include "codegen/lower/pipeline/warp_specialisation.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A pipelined loop, taken apart. Those that fetch are written for the trip `loop.var`.
struct LoopPieces {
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

  [[nodiscard]] Stmt commit() const { return is_async ? make(AsyncCommit{}) : block({}); }
  [[nodiscard]] Stmt begin(const Expr& trip) const { return block({for_trip(block(start), trip), commit()}); }
  [[nodiscard]] Stmt fill_at_once(const Expr& trip) const {
    return block({for_trip(block({block(start), block(finish)}), trip), commit()});
  }
  /// Until every thread's fills have arrived, but for those of the last `pending` trips.
  [[nodiscard]] Stmt wait(int pending) const {
    return block({is_async ? make(AsyncWait{pending}) : block({}), make(Barrier{})});
  }
};

class ThreadRings {
 public:
  ThreadRings(const Machine& machine, std::vector<Buffer>& rings, std::vector<FallBack>& fall_backs)
      : machine_(machine), rings_(rings), fall_backs_(fall_backs) {}

  Stmt run(const Stmt& s, bool is_repeated) {
    const auto* loop = as<For>(s);
    if (loop == nullptr || loop->buffers == 1) {
      const bool repeats = loop != nullptr && loop->extent != Expr(1);
      return map_children(s, [&](const Stmt& child) { return run(child, is_repeated || repeats); });
    }
    const LoopPieces pieces = take_apart(with_room_ahead(*loop));
    if (pieces.rings.empty())
      return block({block(pieces.warm_up), with_body(pieces.loop, run(block(pieces.body), true))});
    return assemble(pieces, is_repeated);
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

  /// A fill can run early unless it reads what the loop writes, or a slot that the loop acquires.
  static std::optional<Fill> early_fill(const Stmt& s, const For& loop) {
    std::optional<Fill> fill = Fill::of(s);
    if (!fill) return fill;
    const Exprs operands = operands_of(make(fill->store));
    const Exprs reads = loads_in(s);
    bool must_wait = false;
    for_each_stmt(loop.body, [&](const Stmt& inner) {
      const auto* let = as<Let>(inner);
      must_wait |=
          std::ranges::count(reads, written_by(inner), [](const Expr& read) { return read->buffer; }) > 0 ||
          (let != nullptr && std::ranges::any_of(operands, [&](const Expr& e) { return uses(e, let->var); }));
    });
    return must_wait ? std::nullopt : fill;
  }

  LoopPieces take_apart(const For& loop) {
    LoopPieces pieces = {loop};
    std::vector<Buffer> tiles;
    for (const Stmt& s : statements(loop.body)) {
      const std::optional<Fill> fill = early_fill(s, loop);
      if (!fill) {
        pieces.body.push_back(s);
      } else if (fill->tile->space == local) {
        add_register_ring(pieces, *fill);
      } else {
        tiles.push_back(fill->tile);
        add_shared_ring(pieces, *fill);
      }
    }
    for (size_t n = 0; n < tiles.size(); ++n)
      pieces.body =
          statements(replace_tile(block(pieces.body), tiles[n], pieces.rings[n], loop.var % loop.buffers));
    return pieces;
  }

  /// Values move down a queue of registers; in unrolled code the moves are only renamings.
  static void add_register_ring(LoopPieces& pieces, const Fill& fill) {
    const int ahead = pieces.loop.buffers - 1;
    Exprs queue;
    Stmts moves;
    for (int n = 0; n < ahead; ++n) {
      queue.push_back(fill.make_staging());
      moves.push_back(n == 0 ? fill.store_from(queue[0]) : fill.around(assign({queue[n - 1]}, {queue[n]})));
      pieces.warm_up.push_back(pieces.for_trip(fill.load_into(queue[n]), n));
    }
    moves.push_back(pieces.for_trip(fill.load_into(queue.back()), pieces.loop.var + ahead));
    pieces.body.push_back(make(Produce{{fill.store.buffer}, block(moves)}));
  }

  void add_shared_ring(LoopPieces& pieces, Fill fill) {
    const For& loop = pieces.loop;
    Store& store = fill.store;
    store.buffer = stack_of(fill.tile, loop.buffers);
    store.indices.insert(store.indices.begin(), loop.var % loop.buffers);
    const Transport transport = fill.transport(loop.buffers, machine_, fall_backs_);
    if (transport == Transport::async_copy) {
      pieces.start.push_back(
          fill.around(make(AsyncCopy{store.buffer, store.indices, store.value, store.predicate})));
      pieces.is_async = true;
    } else if (transport == Transport::direct) {
      pieces.start.push_back(fill.store_from(store.value));
    } else {
      const Expr staging = fill.make_staging();
      pieces.start.push_back(fill.load_into(staging));
      pieces.finish.push_back(fill.store_from(staging));
    }
    pieces.rings.push_back(store.buffer);
    rings_.push_back(store.buffer);
  }

  /// A later compiler sinks loads toward their use, which exposes their latency. Where a fence can hold them,
  /// they start at the top of the body. Elsewhere they start at the end of the trip before, behind the loop's
  /// back edge.
  Stmt assemble(const LoopPieces& pieces, bool is_repeated) {
    const For& loop = pieces.loop;
    const int ahead = loop.buffers - 1;
    const bool is_fenced = machine_.honours_schedule_fences;

    Stmts prologue = pieces.warm_up;
    for (int trip = 0; trip < ahead; ++trip) prologue.push_back(pieces.fill_at_once(trip));
    prologue.push_back(is_fenced ? pieces.wait(ahead - 1) : block({pieces.begin(ahead), pieces.wait(ahead)}));

    // Past the end, stale registers go to a slot that nobody uses. That is cheaper than a second branch.
    const Expr next = loop.var + ahead;
    const Stmt advance =
        block({substitute(block(pieces.finish), {{loop.var, next}}), pieces.wait(ahead - 1)});
    const Stmt head = is_fenced ? block({pieces.begin(next), make(ScheduleFence{})}) : block({});
    const Stmt tail = is_fenced ? block({}) : pieces.begin(next + 1);

    std::optional<Stmt> body = overlap_inner_ring(pieces, advance, tail, prologue);
    const bool reads_after_barrier = body.has_value();
    // The fence holds the loads in place once two trips share a body.
    const bool holds_loads = machine_.wants_schedule_fences && contains<MatrixMultiply>(loop.body);
    if (!body)
      body = block(
          {run(block(pieces.body), true), advance, tail, holds_loads ? make(ScheduleFence{}) : block({})});
    return block({block(prologue), with_body(loop, block({head, *body})),
                  is_repeated && reads_after_barrier ? make(Barrier{}) : block({})});
  }

  /// Lets a ring of fragments outlive each tile: the first of the next tile load during the last step of this
  /// one.
  std::optional<Stmt> overlap_inner_ring(const LoopPieces& outer, const Stmt& advance, const Stmt& tail,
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
        fetches.push_back(fill->load_into(staging));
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
  std::vector<FallBack>& fall_backs_;
};

}  // namespace

void pipeline(Launch& launch, const std::optional<ProducerWarpgroup>& producer, const Machine& machine,
              std::vector<Buffer>& rings) {
  Roles roles = producer ? divide_into_roles(launch, machine, rings) : Roles{launch.body};
  roles.consumers = ThreadRings(machine, rings, launch.fall_backs).run(roles.consumers, false);
  for_each_stmt(roles.consumers, [&](const Stmt& s) {
    const auto* produce = as<Produce>(s);
    if (produce == nullptr || !produce->overlaps || !machine.has_tma) return;
    launch.fall_backs.push_back(
        {FallBack::Lost::overlap, produce->buffers[0]->tensor,
         "only a wgmma that is kept in registers, in a loop that TMA feeds, can be overlapped",
         "Bind warpgroups, attach it with scope=local, and pipeline that loop."});
  });
  launch.body = producer ? join_roles(roles, launch, *producer, machine) : roles.consumers;
}

}  // namespace lanewise::codegen
