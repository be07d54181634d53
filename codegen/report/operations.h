#pragma once

#include <map>
#include <unordered_map>

#include "ir/stmt.h"

namespace lanewise::codegen::report {

/// Arithmetic on data, with a fused multiply-add as two.
struct Operations {
  double all = 0, in_f64 = 0;
};

/// Counts the arithmetic of a Block's statements, taken in order. As in the compiled code, what an earlier
/// one has worked out from the same values is not worked out again.
class OperationCounter {
 public:
  Operations count(const ir::Stmt& s);

 private:
  /// Equal numbers stand for equal values.
  int64_t number_of(const ir::Expr& e, Operations& added);
  [[nodiscard]] int64_t version_of(const ir::Expr& read) const;
  void note_writes(const ir::Stmt& s);

  std::map<std::vector<int64_t>, int64_t> numbers_;
  std::unordered_map<ir::Expr, int64_t> in_statement_;
  int64_t statements_ = 0, last_opaque_ = 0;
  std::map<std::pair<uint64_t, int64_t>, int64_t> last_writes_;  // by buffer and register
};

}  // namespace lanewise::codegen::report
