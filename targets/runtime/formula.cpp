#include "targets/runtime/formula.h"

#include <algorithm>

#include "ir/support/scalar.h"
#include "targets/runtime/saturating.h"
#include "targets/runtime/scratch.h"

namespace lanewise::runtime {
namespace {

int64_t apply(Formula::Op op, int64_t a, int64_t b, int64_t c) {
  using enum Formula::Op;
  switch (op) {
    case add:
      return saturating_add(a, b);
    case multiply:
      return saturating_multiply(a, b);
    case divide:
      return ir::floor_div(a, b);
    case modulo:
      return ir::floor_mod(a, b);
    case minimum:
      return std::min(a, b);
    case maximum:
      return std::max(a, b);
    case less:
      return a < b ? 1 : 0;
    case less_equal:
      return a <= b ? 1 : 0;
    case equal:
      return a == b ? 1 : 0;
    case bitwise_and:
      return a & b;
    case bitwise_or:
      return a | b;
    case bitwise_xor:
      return a ^ b;
    default:
      return a != 0 ? b : c;
  }
}

}  // namespace

int64_t Formula::run(const int64_t* inputs) const {
  const Scratch<int64_t, 256> values(steps.size());
  for (size_t n = 0; n < steps.size(); ++n) {
    const auto& [op, a, b, c] = steps[n];
    values[n] = op == Op::constant ? a
                : op == Op::input  ? inputs[a]
                                   : apply(op, values[a], values[b], values[c]);
  }
  return values[steps.size() - 1];
}

bool Formula::is_valid(size_t input_count) const {
  for (size_t n = 0; n < steps.size(); ++n) {
    const auto& [op, a, b, c] = steps[n];
    if (op == Op::constant) continue;
    const auto count = static_cast<int64_t>(op == Op::input ? input_count : n);
    if (op > Op::select || std::min({a, b, c}) < 0 || std::max({a, b, c}) >= count) return false;
  }
  return true;
}

}  // namespace lanewise::runtime
