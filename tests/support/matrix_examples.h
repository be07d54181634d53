#pragma once

#include "dsl/schedule/schedule.h"
#include "tests/support/correct.h"

namespace lanewise::testing {

struct MatmulOptions {
  DType type = f16;
  bool a_transposed = false, b_transposed = false;  // A[k, i] and B[j, k]
  bool c_transposed = false;
  std::optional<DType> output;  // if given: relu(product + bias), cast to that type
};
/// A, B, perhaps the bias, and C.
Arguments matmul(const Expr& m, const Expr& n, const Expr& k, const MatmulOptions& options = {});

struct MatrixTiles {
  ThreadAxis axis = warp;
  int64_t down = 2, across = 1;  // waves or warpgroups
  int64_t rows = 32, columns = 32, depth = 32;
  int buffers = 2;     // 0: no shared tiles
  int persistent = 0;  // the cluster
  bool gathers = false;
  Precision precision = Precision::exact;
};
/// For arguments whose last is a product with three loops, and whose first two are its operands.
Schedule tensorized(const Arguments& arguments, const MatrixTiles& tiles = {});

/// Those of `runners`, and then each GPU present that has matrix instructions; or else the list in
/// LANEWISE_TEST_RUNNERS.
Runners with_matrix_devices(Runners runners);

}  // namespace lanewise::testing
