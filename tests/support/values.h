#pragma once

#include <lanewise/lanewise.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "ir/visit.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"

// Checks against values that a test writes out, so that a mistake in the definition's own meaning shows too.
namespace lanewise::testing {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// An element, from its row-major position.
using Values = std::function<double(int64_t)>;
Values all(double value);
/// Repeats the list.
Values listed(std::vector<double> values);
Values counting_from(double first, double step = 1);

/// Expects `wanted` in the last argument, and the definition's answer from every runner.
void expect_values(const Schedule& schedule, const Values& wanted, const CheckOptions& options = {});
/// Expects a ScheduleError with each of `phrases`, and that the schedule is as it was.
void expect_refusal(const Schedule& schedule, const std::function<void()>& step,
                    std::initializer_list<std::string> phrases);

/// The fastest variant.
ir::Program lowered(const Schedule& schedule, const std::string& target = "cuda:sm_90");
/// The sizes in bytes of the reads, or writes, of a tensor in one memory.
std::set<int> access_bytes(const ir::Program& program, const std::string& tensor, bool is_store,
                           Space space = Space::global);
/// The elements of the tiles that hold a tensor in one memory.
int64_t tile_elements(const ir::Program& program, const std::string& tensor, Space space);

template <class Kind>
int count_statements(const ir::Stmt& body) {
  int count = 0;
  ir::for_each_stmt(body, [&](const ir::Stmt& s) { count += ir::as<Kind>(s) != nullptr ? 1 : 0; });
  return count;
}

/// The schedule of `C = A B`, before any step.
struct Matmul {
  Matmul(const Expr& rows, const Expr& columns, const Expr& depth);
  Tensor A, B, C;
  Schedule s;
};

/// The schedule of `S[i] = reduce(A[i, k], k)`, before any step.
struct RowReduction {
  using Reduce = std::function<Expr(const Expr&, const ReduceAxes&)>;
  RowReduction(const Expr& rows, const Expr& columns, const Reduce& reduce = sum, DType dtype = f32);
  Tensor A, S;
  Schedule s;
  Loop i, k;
};

/// The schedule of `B[i] = f(A[i])`, before any step.
struct Map {
  Map(const Expr& count, DType dtype, const std::function<Expr(const Expr&)>& f);
  Tensor A, B;
  Schedule s;
  Loop i;
};

Expr plus_one(const Expr& x);

}  // namespace lanewise::testing
