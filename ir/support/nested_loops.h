#pragma once

#include <cstddef>
#include <vector>

namespace lanewise::ir {

/// Calls `launch(n)` for each n from `first` up to `end`, but hands each of `loops` and its body to `repeat`.
/// A loop has a `first` and a `last` launch, and is listed before those inside it or after it.
template <class Loop, class Launch, class Repeat>
void run_nested(const std::vector<Loop>& loops, size_t first, size_t end, const Launch& launch,
                const Repeat& repeat, size_t next_loop = 0) {
  while (first < end) {
    while (next_loop < loops.size() && loops[next_loop].first < first) ++next_loop;
    if (next_loop == loops.size() || loops[next_loop].first > first) {
      launch(first++);
      continue;
    }
    const Loop& loop = loops[next_loop];
    repeat(loop, [&] { run_nested(loops, loop.first, loop.last + 1, launch, repeat, next_loop + 1); });
    first = loop.last + 1;
  }
}

}  // namespace lanewise::ir
