#include "ir/search.h"

#include <bit>

namespace lanewise::ir {

Expr partition_point(int64_t most, const std::function<Expr(const Expr& position)>& holds) {
  const auto count_in = [&](const Expr& count, int64_t step) {
    return select(holds(count + (step - 1)), count + step, count);
  };
  Expr count = 0;
  for (auto step = static_cast<int64_t>(std::bit_ceil<uint64_t>(most)) / 2; step > 0; step /= 2)
    count = count_in(count, step);
  return count_in(count, 1);
}

}  // namespace lanewise::ir
