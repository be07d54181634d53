// A pipelined loop of warpgroup instructions gets one more warpgroup, whose first thread keeps its rings
// filled. Each slot has an mbarrier that says it is full, and one that says it is free. The rings run on
// across the loops around, so the next tile's operands arrive while this one's results are stored.
#include <algorithm>

#include "codegen/analysis/queries.h"
#include "codegen/analysis/shared_tiles.h"
#include "codegen/lower/pipeline/tma_copies.h"
#include "ir/bounds.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Action = Mbarrier::Action;
using Step = WgmmaSync::Step;

constexpr int producer_registers = 40;

/// A loop whose tiles TMA can all fill, and only matrix instructions read.
struct FedLoop {
  std::vector<For> loops;  // those around it that are not bound, and then itself
  Stmt statement;
  std::vector<std::vector<TmaCopy>> fills;  // for each tile
  Stmt work;
};

class Feeding {
 public:
  Feeding(Nest& nest, const StorageMap& storage, const Machine& machine)
      : nest_(nest), storage_(storage), machine_(machine) {}

  std::optional<ProducerWarpgroup> run(std::vector<Buffer>& rings) {
    const int64_t threads = nest_.block[0] * nest_.block[1] * (nest_.block[2] + 1);
    if (!machine_.has_tma || threads > machine_.max_threads || !find(nest_.body)) return std::nullopt;
    const For& loop = fed_.loops.back();
    for (const For& outer : fed_.loops)
      step_ = step_ * (&outer == fed_.loops.data() ? Expr(1) : outer.extent) + outer.var;
    mbarriers_ = make_buffer({.name = loop.var->var->name + "_mbarriers",
                              .dtype = u64,
                              .shape = {2 * loop.buffers},
                              .space = shared});
    share_in_cluster();
    ProducerWarpgroup producer = {loop_variable("thread_z", nest_.block[2] + 1), is_clustered_ ? 2 : 1};
    const Expr is_first = eq(nest_.thread_ids[0] + nest_.thread_ids[1], 0);

    Stmt working =
        rewrite_stmts(nest_.body, [&](const Stmt& s) { return s == fed_.statement ? consume() : s; });
    working = store_results(working, is_first && eq(nest_.thread_ids[2], 0));
    const Stmt roles = branch(lt(producer.id, nest_.block[2]), block({limit_registers(false), working}),
                              block({limit_registers(true), branch(is_first, produce())}));
    const Stmt meet = make(Barrier{.whole_cluster = is_clustered_});
    // A block must not end while its partner may still arrive at its mbarriers.
    nest_.body = block({branch(is_first && eq(producer.id, 0), initialise()), meet, roles,
                        is_clustered_ ? meet : block({})});
    for (const auto& fill : fed_.fills) rings.push_back(make_ring(fill[0].tile->buffer));
    return producer;
  }

 private:
  bool find(const Stmt& s) {
    if (as<Block>(s) != nullptr)
      return std::ranges::any_of(children_of(s), [&](const Stmt& child) { return find(child); });
    const auto* loop = as<For>(s);
    if (loop == nullptr) return false;
    if (loop->kind == LoopKind::bound) return find(loop->body);
    // A trip's place in the ring follows from the loops' variables alone.
    const auto is_thread = [&](const Expr& var) {
      return std::ranges::any_of(nest_.bound, [&](const BoundLoop& bound) {
        return bound.var == var && !is_block_axis(bound.axis);
      });
    };
    if (fed_.loops.empty() ? depends_on(loop->extent, is_thread) : !only_of_sizes(loop->extent)) return false;
    fed_.loops.push_back(*loop);
    if ((loop->buffers > 1 && take_apart(s)) || find(loop->body)) return true;
    fed_.loops.pop_back();
    return false;
  }

  bool take_apart(const Stmt& loop) {
    fed_.statement = loop;
    fed_.fills.clear();
    Stmts work;
    for (const Stmt& s : statements(as<For>(loop)->body)) {
      const auto* produce = as<Produce>(s);
      const Copy* copy = produce != nullptr ? as<Copy>(produce->body) : nullptr;
      if (copy == nullptr) {
        work.push_back(s);
      } else if (copy->element.buffer->wanted.kind != LayoutChoice::Kind::tma_swizzled ||
                 fed_.fills.emplace_back(as_tma_copies(*copy, storage_)).empty()) {
        return false;
      }
    }
    fed_.work = block(work);
    bool has_other_reader = false;
    for_each_stmt(fed_.work, [&](const Stmt& s) {
      if (as<MatrixMultiply>(s) != nullptr) return;
      for (const Expr& read : own_loads(s)) {
        for (const auto& fill : fed_.fills) has_other_reader |= read->buffer == fill[0].tile->buffer;
      }
    });
    return !fed_.fills.empty() && !has_other_reader;
  }

  void share_in_cluster() {
    const auto blocks = std::ranges::find(nest_.bound, 2, &BoundLoop::persistent);
    if (blocks == nest_.bound.end()) return;
    const Expr pair = loop_variable("pair", blocks->var->var->extent / 2);
    const auto is_common = [&](const Expr& index) {
      return substitute(index, {{blocks->var, pair * 2}}) == substitute(index, {{blocks->var, pair * 2 + 1}});
    };
    for (auto& fill : fed_.fills) {
      if (!is_multiple(blocks->var->var->extent, 2) || !std::ranges::all_of(fill[0].origin, is_common) ||
          !std::ranges::all_of(fed_.loops, is_common, &For::extent))
        continue;
      fill = share_between_blocks(fill);
      is_clustered_ = true;
    }
    if (is_clustered_) return;
    throw Refusal(
        "the two blocks of a cluster have no tile in common; fuse the loops over the rows and the columns of "
        "tiles, and make that loop persistent");
  }

  [[nodiscard]] int buffers() const { return fed_.loops.back().buffers; }
  [[nodiscard]] Expr full(const Expr& step) const { return load(mbarriers_, {step % buffers()}); }
  [[nodiscard]] Expr free(const Expr& step) const { return load(mbarriers_, {step % buffers() + buffers()}); }

  [[nodiscard]] Stmt initialise() const {
    Stmts code;
    for (int slot = 0; slot < buffers(); ++slot) {
      code.push_back(make(Mbarrier{Action::init, full(slot), 1}));
      code.push_back(
          make(Mbarrier{Action::init, free(slot), nest_.block[1] * nest_.block[2], is_clustered_}));
    }
    return block(code);
  }

  /// The producer needs few registers, and the others get what it gives up.
  [[nodiscard]] Stmt limit_registers(bool is_producer) const {
    const auto groups = static_cast<int>(nest_.block[2]);
    const auto rounded = [&](int count) {
      return count / machine_.register_granule * machine_.register_granule;
    };
    const int each = rounded(machine_.registers_per_scheduler / (groups + 1));
    const int most = rounded((each * (groups + 1) - producer_registers) / groups);
    if (each > machine_.max_registers || most <= each) return block({});
    return make(SetMaxRegisters{is_producer ? producer_registers : most, each});
  }

  [[nodiscard]] Stmt produce() const {
    Expr bytes = 0;
    Stmts copies;
    for (const auto& fill : fed_.fills) {
      bytes = bytes + bytes_of(fill[0].tile->buffer);
      for (TmaCopy copy : fill) {
        copy.mbarrier = full(step_);
        copies.push_back(make(std::move(copy)));
      }
    }
    Stmt body = block({make(Mbarrier{Action::wait, free(step_), 1 - step_ / buffers() % 2}),
                       make(Mbarrier{Action::arrive, full(step_), bytes}), block(copies)});
    for (auto loop = fed_.loops.rbegin(); loop != fed_.loops.rend(); ++loop)
      body = make(For{loop->var, loop->extent, body});
    return body;
  }

  [[nodiscard]] Stmt release(const Expr& step, const Expr& condition) const {
    return branch(condition && eq(nest_.thread_ids[0], 0),
                  make(Mbarrier{Action::arrive, free(step), 0, is_clustered_}));
  }

  static Stmt after_first_multiply(const Stmt& s, const Stmt& added) {
    if (as<MatrixMultiply>(s) != nullptr) return block({s, added});
    const Stmt first = children_of(s).at(0);
    const Stmt guarded = as<For>(s) != nullptr ? branch(eq(as<For>(s)->var, 0), added) : added;
    return map_children(
        s, [&](const Stmt& child) { return child == first ? after_first_multiply(child, guarded) : child; });
  }

  [[nodiscard]] Stmt consume() const {
    const For& loop = fed_.loops.back();
    const auto around = [&](const Stmt& work) {
      return make(For{loop.var, loop.extent,
                      block({make(Mbarrier{Action::wait, full(step_), step_ / buffers() % 2}), work}),
                      loop.kind});
    };
    Exprs totals;
    bool only_multiplies = true;
    const Stmt multiplies = rewrite_stmts(fed_.work, [&](const Stmt& s) {
      const auto* sync = as<WgmmaSync>(s);
      only_multiplies &= sync != nullptr || as<MatrixMultiply>(s) != nullptr || as<Block>(s) != nullptr ||
                         as<For>(s) != nullptr;
      if (sync != nullptr && sync->step == Step::wait) totals = sync->registers;
      return sync != nullptr ? block({}) : s;
    });
    // A short ring needs each slot back at once, and another warpgroup can fill the pause.
    if (!only_multiplies || (buffers() < 4 && nest_.block[2] > 1)) {
      Stmts work = statements(fed_.work);
      const auto last = std::find_if(work.rbegin(), work.rend(), contains<WgmmaSync>);
      work.insert(last.base(), release(step_, boolean(true)));
      return around(block(work));
    }
    // The unit stays busy from trip to trip, so a slot is freed only in the next: behind its first
    // instruction.
    const Stmt catch_up = block({make(WgmmaSync{Step::commit}), make(WgmmaSync{Step::wait, 1}),
                                 release(maximum(step_ - 1, 0), lt(0, loop.var))});
    const Stmt trip = block({make(WgmmaSync{Step::fence, 0, totals}),
                             after_first_multiply(multiplies, catch_up), make(WgmmaSync{Step::commit})});
    const Expr last = maximum(substitute(step_, {{loop.var, loop.extent - 1}}), 0);
    return block({around(trip), make(WgmmaSync{Step::wait, 0, totals}), release(last, lt(0, loop.extent))});
  }

  Buffer make_ring(const Buffer& tile) {
    Buffer ring = ring_of(tile, buffers());
    nest_.body = rewrite_accesses(nest_.body, [&](Access access, bool /*is_write*/) {
      if (access.buffer != tile) return access;
      access.indices.insert(access.indices.begin(), step_ % buffers());
      return Access{ring, access.indices, access.predicate};
    });
    return ring;
  }

  /// `wait` goes as late as it can before the writes to `tile`.
  static Stmt before_writes(const Stmt& s, const Buffer& tile, const Stmt& wait) {
    if (!writes_to(s, tile)) return s;
    if (!contains<MatrixMultiply>(s)) return block({wait, s});
    return map_children(s, [&](const Stmt& child) { return before_writes(child, tile, wait); });
  }

  /// Results that were gathered in a shared tile leave it while the next ones are computed.
  [[nodiscard]] Stmt store_results(Stmt body, const Expr& is_issuer) const {
    Exprs corners;
    body = rewrite_stmts(body, [&](const Stmt& s) {
      const auto* copy = as<Copy>(s);
      if (copy == nullptr || copy->element.buffer->space != Space::global) return s;
      Stmts stores;
      for (const TmaCopy& panel : as_tma_copies(*copy, storage_)) stores.push_back(make(panel));
      if (stores.empty()) return s;
      const Expr& corner = as<TmaCopy>(stores[0])->tile;
      if (std::ranges::count(corners, corner) == 0) corners.push_back(corner);
      return branch(is_issuer, block(stores));
    });
    for (const Expr& corner : corners) {
      const Buffer& tile = corner->buffer;
      const Stmt wait = branch(is_issuer, make(TmaStoreWait{corner}));
      body = replace_tile(block({before_writes(body, tile, wait), wait}), tile, with_tma_swizzle(tile));
    }
    return body;
  }

  Nest& nest_;
  const StorageMap& storage_;
  const Machine& machine_;
  FedLoop fed_;
  Expr step_ = 0;  // counts the loop's trips since the launch began
  Buffer mbarriers_;
  bool is_clustered_ = false;
};

}  // namespace

std::optional<ProducerWarpgroup> use_tma(Nest& nest, const StorageMap& storage, const Machine& machine,
                                         std::vector<Buffer>& rings) {
  return Feeding(nest, storage, machine).run(rings);
}

void add_producer(Launch& launch, const ProducerWarpgroup& producer) {
  const int workers = launch.threads();
  const Expr works = lt(producer.id, launch.block[2]);
  const auto without_producer = [&](const Stmt& s) {
    return as<Barrier>(s) != nullptr ? make(Barrier{workers}) : s;
  };
  launch.body = rewrite_stmts(launch.body, [&](const Stmt& s) {
    const auto* roles = as<If>(s);
    return roles != nullptr && roles->condition == works ? rewrite_stmts(s, without_producer) : s;
  });
  launch.body = substitute(launch.body, {{launch.thread_ids[2], minimum(producer.id, launch.block[2] - 1)}});
  launch.thread_ids[2] = producer.id;
  ++launch.block[2];
  launch.cluster = producer.cluster;
}

}  // namespace lanewise::codegen
