#include "codegen/analysis/vector_access.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/affine.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

void cover(uint32_t used, Lanes range, int widest, std::vector<Lanes>& found) {
  used &= range.mask();
  if (used == 0) return;
  const Lanes low = {range.first, range.count / 2}, high = {range.first + low.count, low.count};
  const bool spans_halves = (used & low.mask()) != 0 && (used & high.mask()) != 0;
  if (used == range.mask() || (spans_halves && range.count <= widest)) return found.push_back(range);
  cover(used, low, widest, found);
  cover(used, high, widest, found);
}

}  // namespace

Chunk chunk_of(const Buffer& buffer, const Expr& offset) {
  const int64_t constant = constant_term(offset);
  const int lanes =
      std::min(alignment_of(buffer, offset - constant), widest_access_bytes) / size_of(buffer->dtype);
  const auto lane = static_cast<int>(floor_mod(constant, lanes));
  return {offset - lane, lanes, lane};
}

std::vector<Lanes> cover(uint32_t used, int lanes, int widest_cover) {
  std::vector<Lanes> found;
  cover(used, {0, lanes}, widest_cover, found);
  return found;
}

int widest_cover(const Buffer& buffer) {
  return static_cast<int>(std::gcd<int64_t>(widest_access_bytes, buffer->shape[0]->congruence.divisor()));
}

Width width_along(const Buffer& buffer, const Expr& offset, const Expr& var, int lanes, bool is_store) {
  const int element = size_of(buffer->dtype);
  const int wanted = std::min<int>(std::bit_floor<unsigned>(lanes), widest_access_bytes / element);
  const Expr first = substitute(offset, {{var, 0}});
  for (int lane = 1; lane < wanted; ++lane) {
    const Expr distance = substitute(offset, {{var, lane}}) - first;
    if (distance == Expr(lane) || distance == Expr(-lane)) continue;
    const int run = static_cast<int>(std::bit_floor<unsigned>(lane));
    const int aligned = chunk_of(buffer, first).lanes;
    if (offset->reads_memory) return {std::min(run, aligned), "its index depends on data"};
    if (lane > 1 || distance->op != Op::Const)
      return {std::min(run, aligned), "its lanes are not neighbours in memory"};
    return {1, fmt::format("its lanes are {} elements apart", to_string(distance))};
  }
  const Chunk chunk = chunk_of(buffer, first);
  const bool can_cover = !is_store && widest_cover(buffer) >= chunk.lanes;
  const int got = std::min(wanted, can_cover ? chunk.lanes : std::gcd(chunk.lanes, chunk.lane));
  if (got == wanted) return {got};
  if (buffer->alignment < widest_access_bytes) return {got, "the array may be strided or misaligned"};
  return {got, fmt::format("its rows or its start are aligned to only {} bytes", got * element)};
}

}  // namespace lanewise::codegen
