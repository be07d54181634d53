#include "codegen/lower/pipeline/warp_specialisation.h"

#include <algorithm>
#include <map>

#include "codegen/lower/pipeline/mbarrier_ring.h"
#include "codegen/lower/pipeline/overlap.h"
#include "ir/resources.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Step = WgmmaSync::Step;

bool is_sync(const Stmt& s, Step step) {
  return as<WgmmaSync>(s) != nullptr && as<WgmmaSync>(s)->step == step;
}

bool touches(const Stmt& s, const Buffer& tile) { return std::ranges::count(buffers_in(s), tile) > 0; }

/// The statements of a Block without TMA's fills. From a wgmma's fence to its wait they count as one, since
/// the instructions read their tiles until then.
struct Work {
  std::vector<Fill> fills;
  Stmts steps;

  std::vector<Buffer> overlapped_for;  // for each step, as in ConsumerStep

  explicit Work(const Stmt& body) { add(body, nullptr); }

  void add(const Stmt& body, const Buffer& overlapped) {
    bool is_open = false;
    for (const Stmt& s : statements(body)) {
      const auto* produce = as<Produce>(s);
      if (std::optional<Fill> fill = Fill::of(s); fill && !fill->tma_copies.empty()) {
        fills.push_back(std::move(*fill));
      } else if (produce != nullptr && produce->overlaps && produce->buffers[0]->space == local) {
        add(produce->body, produce->buffers[0]);
      } else if (const auto* loop = as<For>(s);
                 overlapped && !is_open && loop != nullptr && loop->extent == Expr(1)) {
        add(substitute(loop->body, {{loop->var, 0}}), overlapped);
      } else if (is_open) {
        steps.back() = block({steps.back(), s});
      } else {
        steps.push_back(s);
        overlapped_for.push_back(is_sync(s, Step::fence) ? overlapped : nullptr);
      }
      is_open = is_sync(s, Step::fence) || (is_open && !is_sync(s, Step::wait));
    }
  }

  /// The fills, by the first and the last step that needs them. One that no step needs is left out.
  [[nodiscard]] std::map<std::pair<size_t, size_t>, std::vector<Fill>> by_lifetime() const {
    std::map<std::pair<size_t, size_t>, std::vector<Fill>> groups;
    for (const Fill& fill : fills) {
      const auto needs_it = [&](const Stmt& s) { return touches(s, fill.tile); };
      const size_t first = std::ranges::find_if(steps, needs_it) - steps.begin();
      const size_t end = steps.rend() - std::find_if(steps.rbegin(), steps.rend(), needs_it);
      if (first < end) groups[{first, end - 1}].push_back(fill);
    }
    return groups;
  }

  /// A wgmma is finished for a whole wave at once, but other reads are a thread's own. Those before a wgmma
  /// that ends the tiles' use are over by then.
  [[nodiscard]] static bool threads_read(const Stmt& last_step, const std::vector<Fill>& group) {
    bool found = false;
    for_each_stmt(last_step, [&](const Stmt& s) {
      for (const Fill& fill : group)
        found |= as<MatrixMultiply>(s) == nullptr && any_reads(operands_of(s), fill.tile);
    });
    return found;
  }

  /// A loop must have a trip, since its first frees a slot.
  [[nodiscard]] bool only_multiplies() const {
    bool holds = true;
    for_each_stmt(block(steps), [&](const Stmt& s) {
      holds &= as<WgmmaSync>(s) != nullptr || as<MatrixMultiply>(s) != nullptr || as<Block>(s) != nullptr ||
               (as<For>(s) != nullptr && as<For>(s)->extent->range.low > 0);
    });
    return holds && steps.size() == 1;
  }
};

Stmt after_first_multiply(const Stmt& s, const Stmt& added) {
  if (as<MatrixMultiply>(s) != nullptr) return block({s, added});
  const Stmt first = children_of(s).at(0);
  const Stmt guarded = as<For>(s) != nullptr ? branch(eq(as<For>(s)->var, 0), added) : added;
  return map_children(
      s, [&](const Stmt& child) { return child == first ? after_first_multiply(child, guarded) : child; });
}

class RoleDivider {
 public:
  RoleDivider(Launch& launch, const Machine& machine, std::vector<Buffer>& rings)
      : launch_(launch),
        rings_(rings),
        spare_bytes_(machine.max_shared_bytes - shared_tile_bytes(launch.body) - for_mbarriers) {}

  Roles run() {
    std::tie(roles_.consumers, roles_.producer) = divide_block(launch_.body, 1);
    return std::move(roles_);
  }

 private:
  using Halves = std::pair<Stmt, Stmt>;  // the consumers' and the producer's

  static constexpr int64_t for_mbarriers = 2048;
  static constexpr int if_there_is_room = 0;  // as a number of buffers: two, or else one

  MbarrierRing make_ring(const Stmt& last_step, const std::vector<Fill>& fills, int buffers) {
    MbarrierRing ring(fills, buffers, launch_, Work::threads_read(last_step, fills));
    roles_.mbarrier_setup.push_back(ring.initialise_mbarriers());
    roles_.count_setup.push_back(ring.initialise_count());
    rings_.insert(rings_.end(), ring.stacks().begin(), ring.stacks().end());
    return ring;
  }

  Halves divide(const Stmt& s) {
    if (const auto* loop = as<For>(s); loop != nullptr && keeps_multiplying(*loop))
      return divide_multiplying_loop(*loop);
    if (const auto* loop = as<For>(s);
        loop != nullptr && loop->kind == LoopKind::serial && is_overlapped(*loop))
      return overlap(*loop, steps_of(loop->body, loop->buffers), launch_.fall_backs);
    // A second slot lets the next trip's tile arrive meanwhile, so that is tried even with no pipeline.
    const int buffers = as<For>(s) == nullptr     ? 1
                        : as<For>(s)->buffers > 1 ? as<For>(s)->buffers
                                                  : if_there_is_room;
    Stmts for_producer;
    const Stmt consumers = map_children(s, [&](const Stmt& child) {
      const auto [own, other] =
          contains<TmaCopy>(child) ? divide_block(child, buffers) : Halves{child, block({})};
      for_producer.push_back(other);
      return own;
    });
    if (std::ranges::all_of(for_producer, is_empty)) return {consumers, block({})};
    return {consumers,
            match(
                s, [&](const For& loop) { return make(For{loop.var, loop.extent, for_producer[0]}); },
                [&](const If& choice) { return branch(choice.condition, for_producer[0], for_producer[1]); },
                [&](const auto&) { return block(for_producer); })};
  }

  /// A slot is acquired just before the first step that needs it, and released just after the last.
  std::vector<ConsumerStep> steps_of(const Stmt& body, int buffers) {
    const Work work(body);
    std::vector<ConsumerStep> steps;
    for (const Buffer& tile : work.overlapped_for)
      steps.push_back({block({}), nullptr, block({}), block({}), false, tile});
    std::vector<MbarrierRing> rings;
    for (const auto& [lifetime, group] : work.by_lifetime()) {
      ConsumerStep &first = steps[lifetime.first], &last = steps[lifetime.second];
      const MbarrierRing& ring =
          rings.emplace_back(make_ring(work.steps[lifetime.second], group,
                                       buffers == if_there_is_room ? buffers_that_fit(group) : buffers));
      first.acquire = block({first.acquire, ring.acquire()});
      first.producer = block({first.producer, ring.fill_next()});
      last.release = block({last.release, ring.release(), ring.advance()});
      for (ConsumerStep& step : std::span(&first, &last)) step.keeps_slot = true;
    }
    for (size_t n = 0; n < steps.size(); ++n) {
      auto [own, other] = divide(work.steps[n]);
      for (const MbarrierRing& ring : rings) own = ring.in_slot(own);
      steps[n].work = own;
      steps[n].producer = block({steps[n].producer, other});
    }
    return steps;
  }

  Halves divide_block(const Stmt& body, int buffers) {
    Stmts consumers, producer;
    for (const ConsumerStep& step : steps_of(body, buffers)) {
      consumers.insert(consumers.end(), {step.acquire, step.work, step.release});
      producer.push_back(step.producer);
    }
    return {block(consumers), block(producer)};
  }

  int buffers_that_fit(const std::vector<Fill>& fills) {
    int64_t bytes = 0;
    for (const Fill& fill : fills) bytes += bytes_of(fill.tile);
    if (bytes > spare_bytes_) return 1;
    spare_bytes_ -= bytes;
    return 2;
  }

  /// A loop with a fill by TMA has the same trips in every warpgroup.
  [[nodiscard]] static bool is_overlapped(const For& loop) {
    const Work work(loop.body);
    return !work.fills.empty() &&
           std::ranges::any_of(work.overlapped_for, [](const Buffer& tile) { return tile != nullptr; });
  }

  /// A short ring needs each slot back at once, if another warpgroup can fill the pause.
  [[nodiscard]] bool keeps_multiplying(const For& loop) const {
    if (loop.buffers < (launch_.block[2] > 1 ? 4 : 2)) return false;
    const Work work(loop.body);
    return !work.fills.empty() && work.only_multiplies();
  }

  /// The matrix unit stays busy from trip to trip, so a slot is freed only in the next: behind its first
  /// instruction.
  Halves divide_multiplying_loop(const For& loop) {
    const Work work(loop.body);
    const MbarrierRing ring = make_ring(work.steps[0], work.fills, loop.buffers);
    Exprs totals;
    const Stmt multiplies = rewrite_stmts(ring.in_slot(work.steps[0]), [&](const Stmt& s) {
      if (is_sync(s, Step::wait)) totals = as<WgmmaSync>(s)->registers;
      return as<WgmmaSync>(s) != nullptr ? block({}) : s;
    });
    const Stmt catch_up = block({make(WgmmaSync{Step::commit}), make(WgmmaSync{Step::wait, 1}),
                                 branch(lt(0, loop.var), ring.release(/*previous=*/true))});
    const Stmt trip =
        block({ring.acquire(), make(WgmmaSync{Step::fence, 0, totals}),
               after_first_multiply(multiplies, catch_up), make(WgmmaSync{Step::commit}), ring.advance()});
    return {block({make(For{loop.var, loop.extent, trip, loop.kind}), make(WgmmaSync{Step::wait, 0, totals}),
                   branch(lt(0, loop.extent), ring.release_last())}),
            make(For{loop.var, loop.extent, ring.fill_next()})};
  }

  Launch& launch_;
  std::vector<Buffer>& rings_;
  int64_t spare_bytes_;  // of shared memory
  Roles roles_;
};

/// The producer needs few registers, and the consumers get what it gives up.
Stmt set_max_registers(bool is_producer, int consumers, const Machine& machine) {
  constexpr int for_producer = 24;
  const auto rounded = [&](int count) { return count / machine.register_granule * machine.register_granule; };
  const int each = rounded(machine.registers_per_scheduler / (consumers + 1));
  const int most = rounded((each * (consumers + 1) - for_producer) / consumers);
  if (each > machine.max_registers || most <= each) return block({});
  return make(SetMaxRegisters{is_producer ? for_producer : most, each});
}

Expr is_consumer(const Launch& launch, const ProducerWarpgroup& producer) {
  return lt(producer.id, launch.block[2]);
}

}  // namespace

Roles divide_into_roles(Launch& launch, const Machine& machine, std::vector<Buffer>& rings) {
  return RoleDivider(launch, machine, rings).run();
}

Stmt join_roles(const Roles& roles, const Launch& launch, const ProducerWarpgroup& producer,
                const Machine& machine) {
  const Expr is_first = eq(launch.thread_ids[0] + launch.thread_ids[1], 0);
  const Stmt meet = make(Barrier{.whole_cluster = producer.cluster > 1});
  const auto set_registers = [&](bool is_producer) {
    return launch.block[1] == waves_per_warpgroup ? set_max_registers(is_producer, launch.block[2], machine)
                                                  : block({});
  };
  return block({branch(is_first && eq(producer.id, 0), block(roles.mbarrier_setup)), block(roles.count_setup),
                meet,
                branch(is_consumer(launch, producer), block({set_registers(false), roles.consumers}),
                       block({set_registers(true), branch(is_first, roles.producer)})),
                // A block must not end while its partner may still arrive at its mbarriers.
                producer.cluster > 1 ? meet : block({})});
}

void add_producer(Launch& launch, const ProducerWarpgroup& producer) {
  const auto without_producer = [&](const Stmt& s) {
    return as<Barrier>(s) != nullptr && !as<Barrier>(s)->own_warpgroup ? make(Barrier{launch.threads()}) : s;
  };
  launch.body = rewrite_stmts(launch.body, [&](const Stmt& s) {
    const auto* roles = as<If>(s);
    return roles != nullptr && roles->condition == is_consumer(launch, producer)
               ? rewrite_stmts(s, without_producer)
               : s;
  });
  launch.body = substitute(launch.body, {{launch.thread_ids[2], minimum(producer.id, launch.block[2] - 1)}});
  launch.thread_ids[2] = producer.id;
  ++launch.block[2];
  launch.cluster = producer.cluster;
}

}  // namespace lanewise::codegen
