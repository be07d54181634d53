#include "codegen/lower/pipeline/overlap.h"

#include <algorithm>

#include "codegen/analysis/straight_lines.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Steps = std::span<const ConsumerStep>;

bool is_wgmma(const ConsumerStep& step) {
  return !is_empty(step.work) && as<WgmmaSync>(statements(step.work)[0]) != nullptr;
}

/// Takes a branch around a wgmma, and the loads of its registers, apart into steps and its condition.
Expr open_last_branch(std::vector<ConsumerStep>& steps) {
  const auto last = std::ranges::find_if(
      steps.rbegin(), steps.rend(), [](const ConsumerStep& step) { return contains<WgmmaSync>(step.work); });
  const If* choice = as<If>(last->work);
  const Stmts code = choice != nullptr && is_empty(choice->otherwise) ? statements(choice->then) : Stmts{};
  const auto fence = std::ranges::find_if(code, as<WgmmaSync>);
  if (fence == code.end() || as<WgmmaSync>(code.back()) == nullptr) return boolean(true);
  Expr condition = choice->condition;
  const ConsumerStep loads = {std::exchange(last->acquire, block({})), block({code.begin(), fence}),
                              block({}), std::exchange(last->producer, block({})), true};
  last->work = block({fence, code.end()});
  steps.insert(last.base() - 1, loads);
  return condition;
}

Stmt start_of(const ConsumerStep& wgmma) {
  const Stmts code = statements(wgmma.work);
  return block({code.begin(), code.end() - 1});
}

Stmt wait_of(const ConsumerStep& wgmma, int pending) {
  WgmmaSync wait = *as<WgmmaSync>(statements(wgmma.work).back());
  wait.pending = pending;
  return make(std::move(wait));
}

Stmt end_of(const ConsumerStep& wgmma, int pending) {
  return block({wait_of(wgmma, pending), wgmma.release});
}

Expr needs_results_of(const Stmt& work) {
  Expr sum = zero({f32});
  for (const Buffer& tile : buffers_in(work)) {
    if (tile->space != local || tile->dtype != f32 || !writes_to(work, tile) ||
        tile->layout.size->range.high > 4)
      continue;
    for (int64_t n = 0; n < tile->layout.size->range.high; ++n) sum = sum + load(tile, {n});
  }
  return lt(sum, zero({f32}));
}

Stmt last_mbarrier_wait(const Stmt& code) {
  Stmt found = block({});
  for (const Stmt& s : statements(code)) {
    if (as<Mbarrier>(s) != nullptr && as<Mbarrier>(s)->action == MbarrierAction::wait) found = s;
  }
  return found;
}

Stmt in_order(Steps steps) {
  Stmts code;
  for (const ConsumerStep& step : steps) code.insert(code.end(), {step.acquire, step.work, step.release});
  return block(code);
}

Stmt fills_of(Steps steps) {
  Stmts code;
  for (const ConsumerStep& step : steps) code.push_back(step.producer);
  return block(code);
}

/// An mbarrier for each warpgroup, at which the one before it arrives.
class Turns {
 public:
  Turns(const Launch& launch, Roles& roles) : launch_(launch), groups_(launch.block[2]) {
    if (groups_ == 1 || getenv("NOTURN")) {
      groups_ = 1;
      return;
    }
    for (int group = 0; group < groups_; ++group)
      roles.mbarrier_setup.push_back(
          make(Mbarrier{MbarrierAction::init, load(mbarriers_, {group}), launch.block[1]}));
    roles.count_setup.push_back(make(Store{is_odd_, {}, boolean(false)}));
  }

  [[nodiscard]] Stmt in_turn(const Stmt& code) const {
    if (groups_ == 1) return code;
    const Expr &own = launch_.thread_ids[2], is_odd = load(is_odd_, {});
    // The first warpgroup's first turn needs nobody's leave.
    const Expr phase = select(is_odd, minimum(own, 1), 1 - minimum(own, 1));
    return block({make(Mbarrier{MbarrierAction::wait, load(mbarriers_, {own}), phase}), code,
                  branch(eq(launch_.thread_ids[0], 0),
                         make(Mbarrier{MbarrierAction::arrive, load(mbarriers_, {(own + 1) % groups_}), 0})),
                  make(Store{is_odd_, {}, !is_odd})});
  }

 private:
  const Launch& launch_;
  int groups_;
  Buffer mbarriers_ = make_buffer({.name = "turns", .dtype = u64, .shape = {groups_}, .space = shared});
  Buffer is_odd_ = make_buffer({.name = "turn_is_odd", .dtype = bool_, .space = local});
};

bool have_a_tile_in_common(const Stmt& a, const Stmt& b) {
  const std::vector<Buffer> others = buffers_in(b);
  return std::ranges::any_of(buffers_in(a), [&](const Buffer& buffer) {
    return buffer->space != Space::global && std::ranges::count(others, buffer) > 0;
  });
}

bool writes_only_registers(const Stmt& s) {
  bool holds = !contains<Barrier>(s);
  for_each_stmt(s, [&](const Stmt& inner) {
    const auto* store = as<Store>(inner);
    holds &= store == nullptr || store->buffer->space == local;
  });
  return holds;
}

/// `head` for the first trip; then `joint`, which is the tail of one trip with the head of the next; then the
/// last `tail`.
Stmt rotated(const For& loop, const Stmt& head, const Stmt& tail,
             const std::function<Stmt(const Substitution& before, const Substitution& now)>& joint) {
  const Expr trip = loop_variable(loop.var->var->name, maximum(loop.var->var->extent - 1, 0));
  const auto at = [&](const Stmt& s, const Expr& value) {
    return with_fresh_names(substitute(s, {{loop.var, value}}));
  };
  const Stmt steady = with_fresh_names(joint({{loop.var, trip}}, {{loop.var, trip + 1}}));
  return branch(lt(0, loop.extent), block({at(head, 0), make(For{trip, loop.extent - 1, steady}),
                                           at(tail, maximum(loop.extent - 1, 0))}));
}

}  // namespace

std::pair<Stmt, Stmt> overlap(const For& loop, const std::vector<ConsumerStep>& steps, Launch& launch,
                              Roles& roles) {
  std::vector<ConsumerStep> opened = steps;
  const Expr late_runs = open_last_branch(opened);
  const Steps all = opened, given = steps;
  const Turns turns(launch, roles);
  const size_t first =
      std::ranges::find_if(all, [](const ConsumerStep& step) { return step.overlapped_for != nullptr; }) -
      all.begin();
  const size_t last = all.rend() - std::find_if(all.rbegin(), all.rend(), is_wgmma) - 1;
  const ConsumerStep &early = all[first], &late = all[last];

  const Stmt early_alone = block({turns.in_turn(start_of(early)), end_of(early, 0)});

  // The tail begins with whatever needs the last product's registers or its tiles.
  const Stmt from_last = in_order(all.subspan(last));
  const size_t cut =
      std::ranges::find_if(
          all, [&](const ConsumerStep& step) { return have_a_tile_in_common(step.work, from_last); }) -
      all.begin();
  const Steps head = all.first(cut), tail = all.subspan(cut);
  const bool rotates =
      cut > first && cut <= last &&
      std::ranges::none_of(all.subspan(last + 1),
                           [](const ConsumerStep& step) { return contains<WgmmaSync>(step.work); }) &&
      !all[cut - 1].keeps_slot && writes_only_registers(block({in_order(head), from_last}));
  if (!rotates || loop.var->range.high == 0 || getenv("NOROT")) {
    if (!rotates && last > first) {
      launch.fall_backs.push_back(
          {FallBack::Lost::overlap, early.overlapped_for->tensor,
           "a shared tile is in use from one product to the last, so warpgroups only take turns",
           "Keep what passes between the products in registers, and give each its own tiles."});
    }
    const Stmt trip =
        block({in_order(given.first(first)), early.acquire, early_alone, in_order(given.subspan(first + 1))});
    return {make(For{loop.var, loop.extent, trip, loop.kind, loop.axis, loop.buffers}),
            make(For{loop.var, loop.extent, fills_of(all)})};
  }

  const auto consumers = [&](const Substitution& before, const Substitution& now) {
    const Stmt rest_of_head = substitute(in_order(head.subspan(first + 1)), now);
    // ptxas moves a wait up as far as a branch, such as that of an mbarrier that is already past.
    const Stmt fence = getenv("NOPIN")
                           ? block({})
                           : branch(needs_results_of(head.back().work), last_mbarrier_wait(in_order(tail)));
    const Stmt together =
        block({turns.in_turn(block({substitute(start_of(early), now), substitute(start_of(late), before)})),
               substitute(end_of(early, 1), now), rest_of_head, fence, wait_of(late, 0)});
    return block({substitute(in_order(tail.first(last - cut)), before),
                  substitute(block({in_order(head.first(first)), early.acquire}), now), late.acquire,
                  branch(substitute(late_runs, before), together,
                         with_fresh_names(block({substitute(early_alone, now), rest_of_head}))),
                  late.release, substitute(in_order(all.subspan(last + 1)), before)});
  };
  const auto producer = [&](const Substitution& before, const Substitution& now) {
    return block({substitute(fills_of(head), now), substitute(fills_of(tail), before)});
  };
  return {rotated(loop, in_order(head), in_order(given.subspan(cut)), consumers),
          rotated(loop, fills_of(head), fills_of(tail), producer)};
}

}  // namespace lanewise::codegen
