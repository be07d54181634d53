#include <algorithm>
#include <limits>

#include "codegen/analysis/queries.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/resources.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Statements are numbered in program order. This is [first, end).
struct Lifetime {
  int64_t first = 0, end = std::numeric_limits<int64_t>::max();

  [[nodiscard]] bool meets(const Lifetime& other) const { return first < other.end && other.first < end; }
};

/// A tile is written afresh on each run of the innermost Block that has all its accesses. It is live from the
/// first statement of that Block which has one to the last.
class Liveness {
 public:
  explicit Liveness(const Stmt& body) { lifetimes_ = in(body); }

  [[nodiscard]] Lifetime of(const Buffer& tile) const {
    return tile->slides || used_by_tma_.contains(tile) ? Lifetime{} : lifetimes_.at(tile).lifetime;
  }

 private:
  struct Use {
    Lifetime lifetime;
    Lifetime statement;  // of the first child that has it
  };
  using Uses = std::unordered_map<Buffer, Use>;

  Uses in(const Stmt& s) {
    const int64_t first = next_++;
    Uses uses;
    const auto add = [&](const Buffer& tile, const Lifetime& lifetime, const Lifetime& child) {
      const auto [entry, is_new] = uses.try_emplace(tile, Use{lifetime, child});
      if (!is_new) entry->second.lifetime = {entry->second.statement.first, child.end};
    };
    for (const Stmt& child : children_of(s)) {
      const int64_t start = next_;
      for (const auto& [tile, use] : in(child)) add(tile, use.lifetime, {start, next_});
    }
    std::vector<Buffer> own = {written_by(s)};
    for (const Expr& read : own_loads(s)) own.push_back(read->buffer);
    for (const Buffer& tile : own) {
      if (!tile || tile->space != shared) continue;
      uses[tile].lifetime = {first, next_};
      // Its copies and its mbarriers' phases outlast the statements that start them.
      if (as<TmaCopy>(s) != nullptr || as<Mbarrier>(s) != nullptr) used_by_tma_.insert(tile);
    }
    return uses;
  }

  int64_t next_ = 0;
  Uses lifetimes_;
  std::unordered_set<Buffer> used_by_tma_;
};

int64_t padded_bytes(const Buffer& tile) { return round_up(bytes_of(tile), widest_access_bytes); }

/// First fit, the largest tile first.
std::unordered_map<Buffer, int64_t> offsets_by_liveness(std::vector<Buffer> tiles, const Stmt& body) {
  const Liveness liveness(body);
  std::ranges::sort(tiles, {}, [](const Buffer& tile) { return std::pair(-bytes_of(tile), tile->serial); });
  std::unordered_map<Buffer, int64_t> offsets;
  std::vector<Buffer> placed;  // by offset
  for (const Buffer& tile : tiles) {
    int64_t start = 0;
    for (const Buffer& other : placed) {
      if (!liveness.of(tile).meets(liveness.of(other)) || start + padded_bytes(tile) <= offsets.at(other))
        continue;
      start = std::max(start, round_up(offsets.at(other) + padded_bytes(other), tile->alignment));
    }
    offsets[tile] = start;
    placed.insert(
        std::ranges::find_if(placed, [&](const Buffer& other) { return offsets.at(other) > start; }), tile);
  }
  return offsets;
}

}  // namespace

void overlap_tiles(Launch& launch, const Machine& machine) {
  const std::vector<Buffer> tiles = buffers_in(launch, shared);
  // Of two layouts that do not fit, the smaller is the one to tell the user about.
  const auto resident_blocks = [&] {
    const int64_t bytes = shared_bytes(launch);
    const BlockResources block = {launch.threads(), registers_of(buffers_in(launch.body)), bytes};
    return bytes > machine.max_shared_bytes ? -bytes : occupancy_of(block, machine).blocks;
  };
  if (tiles.size() < 2 || launch.threads() > machine.max_threads) return;
  const int64_t end_to_end = resident_blocks();
  launch.shared_offsets = offsets_by_liveness(tiles, launch.body);
  if (resident_blocks() <= end_to_end) launch.shared_offsets.clear();
}

}  // namespace lanewise::codegen
