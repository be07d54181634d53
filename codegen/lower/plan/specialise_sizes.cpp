#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/plan/specialise.h"
#include "ir/support/limits.h"

namespace lanewise::codegen {

using namespace ir;

SizeFacts size_facts(const Plan& plan, const Assumptions& assumptions) {
  SizeFacts facts = {.condition = boolean(true)};
  if (!assumptions.packed) return facts;
  for (const Expr& size : plan.signature.sizes) {
    int64_t unit = 1;
    for (const Binding& binding : plan.bindings) {
      const Buffer& array = binding.buffer;
      const bool is_row_length = array && array->shape.size() > 1 && array->shape.back() == size;
      if (is_row_length && assumptions.aligned_rows)
        unit = std::max<int64_t>(unit, widest_lanes(array->dtype));
    }
    const int64_t longest =
        std::min(size->range.high, assumptions.narrow_index ? highest(i32).integer : limits::extent);
    const Interval counts = {ceil_div(std::max<int64_t>(size->range.low, 1), unit), longest / unit};
    if (counts.low > counts.high || size->range.low == size->range.high) continue;  // of a size class
    const Expr count =
        index_variable(size->var->name + (unit > 1 ? "_by_" + std::to_string(unit) : ""), counts);
    facts.specialised[size] = count * unit;
    facts.original[count] = size / unit;
    facts.condition = facts.condition && eq(size % unit, 0) && le(1, size) && le(size, counts.high * unit);
  }
  return facts;
}

Plan specialise_sizes(Plan plan, const SizeFacts& facts) {
  if (facts.specialised.empty()) return plan;
  std::unordered_map<Buffer, Buffer> replaced;
  return specialised(std::move(plan), {facts.specialised}, replaced);
}

}  // namespace lanewise::codegen
