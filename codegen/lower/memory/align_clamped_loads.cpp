// X[max(4 * t - 3, 0)] and X[max(4 * t - 2, 0)] are neighbours in every thread but the first. Both lie in the
// vector at max(4 * t - 4, 0), so each becomes a choice between its usual lane of that and the edge's.
#include <numeric>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/memory/combine.h"
#include "ir/affine.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

struct AlignedRead {
  Expr first, value;  // a read of its vector's first lane, and what replaces it
};

std::optional<AlignedRead> aligned(const Expr& read, const Expr& clamp) {
  const bool is_lower = clamp->op == Op::Max;
  const size_t fixed = clamp->args[0]->op == Op::Const ? 0 : 1;
  const Expr &edge = clamp->args[fixed], &moving = clamp->args[1 - fixed];
  // From the start of the vector at the lower edge, or from the end of that at the upper one.
  const Expr distance = moving - edge - (is_lower ? 0 : 1);
  const int64_t lanes = std::gcd(std::gcd(distance->congruence.modulus, int64_t{widest_lanes(read->dtype())}),
                                 widest_cover(read->buffer));
  if (lanes < 4) return std::nullopt;
  const int64_t lane = floor_mod(distance->congruence.remainder, lanes);
  const Expr vector = distance - lane;
  const Expr start =
      read->args[0] - clamp + edge + (is_lower ? maximum(vector, 0) : minimum(vector, -lanes) + 1);
  if (alignment_of(read->buffer, start) < lanes * read->type.bytes()) return std::nullopt;
  const auto at = [&](int64_t n) { return load(read->buffer, {start + n}, read->predicate()); };
  return AlignedRead{at(0), is_lower ? select(lt(vector, 0), at(0), at(lane))
                                     : select(lt(vector, 0), at(lane), at(lanes - 1))};
}

std::optional<AlignedRead> aligned(const Expr& read) {
  if (read->buffer->space != Space::global || read->type.lanes > 1 || read->args[0]->reads_memory)
    return std::nullopt;
  for (const auto& [atom, coefficient] : Affine(read->args[0]).terms) {
    if (coefficient != 1 || (atom->op != Op::Min && atom->op != Op::Max)) continue;
    if (const std::optional<AlignedRead> found = aligned(read, atom)) return found;
  }
  return std::nullopt;
}

}  // namespace

Stmts align_clamped_loads(const Stmts& code) {
  std::unordered_map<Expr, Substitution> vectors;
  for (const Stmt& s : code) {
    for (const Expr& read : loads_in(s)) {
      if (const std::optional<AlignedRead> found = aligned(read)) vectors[found->first][read] = found->value;
    }
  }
  Substitution values;
  for (auto& [first, reads] : vectors) {
    if (reads.size() > 1) values.merge(reads);
  }
  if (values.empty()) return code;
  Rewriter replace([&](const Expr& e) { return values.contains(e) ? values.at(e) : e; });
  Stmts result;
  for (const Stmt& s : code)
    result.push_back(as<Store>(s) != nullptr || as<Let>(s) != nullptr ? map_operands(s, std::ref(replace))
                                                                      : s);
  return result;
}

}  // namespace lanewise::codegen
