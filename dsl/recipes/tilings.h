#pragma once

#include <vector>

#include "dsl/recipes/structure.h"
#include "ir/machine.h"

namespace lanewise::dsl {

/// How a block covers the rows, or the columns, of a contraction.
struct SideTiling {
  int64_t registers = 1;      // for each thread, along the side's last axis
  int64_t threads = 1;        // along that axis
  int64_t outer_threads = 1;  // along the axis before it

  [[nodiscard]] int64_t all_threads() const { return threads * outer_threads; }
  [[nodiscard]] int64_t elements() const { return registers * all_threads(); }
};

struct Tiling {
  SideTiling rows, columns;
  int64_t batch_threads = 1;   // along the last batch axis
  int64_t split_k = 1;         // shares of the reduction, each with blocks of its own
  double cycles = 0;           // estimated
  double cycles_per_term = 0;  // for all the waves that share a scheduler
  double staged_per_term = 0;  // elements that each thread copies

  [[nodiscard]] int64_t sums() const { return rows.registers * columns.registers; }
  [[nodiscard]] int64_t threads() const { return rows.all_threads() * columns.all_threads() * batch_threads; }
  /// A number that stands for the tiling, two digits for each count, so that a stored choice keeps its
  /// meaning.
  [[nodiscard]] int64_t code() const;
};

/// A small filter is best copied as it is stored and read along its taps, since a transposed tile has to pass
/// through registers. Returns the taps' axes if the rows' operand is such a filter.
Axes taps_of_kept_filter(const Structure& root, const Contraction& contraction, const Machine& machine);

/// The most promising tilings, best first, by a model of instruction issue, shared memory and idle
/// processors.
std::vector<Tiling> best_tilings(const Structure& root, const Contraction& contraction,
                                 const Machine& machine, bool may_factor);

}  // namespace lanewise::dsl
