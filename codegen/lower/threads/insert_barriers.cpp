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

  [[nodiscard]] bool conflicts_with(const Effects& other) const {
    const auto meet = [](const std::set<Buffer>& a, const std::set<Buffer>& b) {
      return std::ranges::any_of(a, [&](const Buffer& tile) { return b.contains(tile); });
    };
    return meet(reads, other.writes) || meet(writes, other.reads);
  }

  void add(const Effects& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }

  bool operator==(const Effects&) const = default;
};

class BarrierInserter {
 public:
  explicit BarrierInserter(const std::vector<Buffer>& rings) : rings_(rings) {}

  /// `pending` is what has happened since the last barrier, and is brought up to the end of `s`.
  Stmt run(const Stmt& s, Effects& pending) {
    if (as<Barrier>(s) != nullptr) pending = {};
    if (as<Block>(s) != nullptr)
      return map_children(s, [&](const Stmt& child) { return run(child, pending); });
    const Effects all = effects_of(s);
    // A barrier goes as far out as it can. Code that has none inside it is free to diverge.
    if (children_of(s).empty() || !(all.conflicts_with(all) || contains<Barrier>(s)))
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
  static Stmt guard(const Stmt& s, const Effects& own, Effects& pending) {
    const bool conflicts = pending.conflicts_with(own);
    if (conflicts) pending = {};
    pending.add(own);
    return conflicts ? block({make(Barrier{}), s}) : s;
  }

  /// Without those of the statements in `s`.
  [[nodiscard]] Effects own_effects_of(const Stmt& s) const {
    const auto counts = [&](const Buffer& buffer) {
      return buffer && buffer->space == shared && std::ranges::count(rings_, buffer) == 0;
    };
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

  const std::vector<Buffer>& rings_;
  std::unordered_map<Stmt, Effects> known_;
};

}  // namespace

Stmt insert_barriers(const Stmt& body, const std::vector<Buffer>& rings) {
  Effects pending;
  return BarrierInserter(rings).run(body, pending);
}

}  // namespace lanewise::codegen
