#include <algorithm>
#include <set>
#include <utility>

#include "codegen/analysis/queries.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// The shared tiles that some code touches.
struct Effects {
  std::set<Buffer> reads, writes;

  void add(const Effects& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }

  bool operator==(const Effects&) const = default;
};

class BarrierInserter {
 public:
  BarrierInserter(const Launch& launch, const std::vector<Buffer>& rings) : launch_(launch), rings_(rings) {}

  /// `pending` is what has happened since the last barrier, and is brought up to the end of `s`.
  Stmt run(const Stmt& s, Effects& pending) {
    if (as<Barrier>(s) != nullptr && !as<Barrier>(s)->own_warpgroup) pending = {};
    if (as<Block>(s) != nullptr)
      return map_children(s, [&](const Stmt& child) { return run(child, pending); });
    const Effects all = effects_of(s);
    // A barrier goes as far out as it can. Code that has none inside it is free to diverge.
    if (children_of(s).empty() || !(conflict(all, all) || contains<Barrier>(s)))
      return guard(s, all, pending);

    const Stmt before = guard(block({}), own_effects_of(s), pending);
    if (as<For>(s) != nullptr) {
      // What is pending at the loop's head grows with each pass until it includes the back edge's.
      for (;;) {
        Effects at_end = pending;
        const Stmt loop = map_children(s, [&](const Stmt& body) { return run(body, at_end); });
        at_end.add(pending);
        if (at_end == pending) return block({before, loop});
        pending = at_end;
      }
    }
    const Effects at_start = std::exchange(pending, {});
    return block({before, map_children(s, [&](const Stmt& side) {
                    Effects at_end = at_start;
                    Stmt result = run(side, at_end);
                    pending.add(at_end);
                    return result;
                  })});
  }

 private:
  /// The pipeliner orders the accesses to a ring, but not those to another tile in the same bytes.
  [[nodiscard]] bool conflict(const Effects& before, const Effects& after) const {
    const auto meet = [&](const std::set<Buffer>& first, const std::set<Buffer>& second,
                          bool counts_same_tile) {
      for (const Buffer& a : first) {
        if (counts_same_tile && second.contains(a) && std::ranges::count(rings_, a) == 0) return true;
        if (!launch_.shared_offsets.empty() &&
            std::ranges::any_of(second, [&](const Buffer& b) { return overlap(launch_, a, b); }))
          return true;
      }
      return false;
    };
    return meet(before.reads, after.writes, true) || meet(before.writes, after.reads, true) ||
           meet(before.writes, after.writes, false);
  }

  Stmt guard(const Stmt& s, const Effects& own, Effects& pending) const {
    const bool conflicts = conflict(pending, own);
    if (conflicts) pending = {};
    pending.add(own);
    return conflicts ? block({make(Barrier{}), s}) : s;
  }

  /// Without those of the statements in `s`.
  static Effects own_effects_of(const Stmt& s) {
    const auto counts = [](const Buffer& buffer) { return buffer && buffer->space == shared; };
    Effects effects;
    for (const Expr& read : own_loads(s)) {
      if (counts(read->buffer)) effects.reads.insert(read->buffer);
    }
    if (counts(written_by(s))) effects.writes.insert(written_by(s));
    return effects;
  }

  Effects effects_of(const Stmt& s) {
    if (const auto found = known_.find(s); found != known_.end()) return found->second;
    Effects effects = own_effects_of(s);
    for (const Stmt& child : children_of(s)) effects.add(effects_of(child));
    return known_[s] = effects;
  }

  const Launch& launch_;
  const std::vector<Buffer>& rings_;
  std::unordered_map<Stmt, Effects> known_;
};

}  // namespace

Stmt insert_barriers(const Launch& launch, const std::vector<Buffer>& rings) {
  Effects pending;
  return BarrierInserter(launch, rings).run(launch.body, pending);
}

}  // namespace lanewise::codegen
