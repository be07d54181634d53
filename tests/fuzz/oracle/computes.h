#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"
#include "tests/fuzz/oracle/term.h"

namespace lanewise::fuzz {

/// An element of an input, from its row-major position. It must be a value of the input's type.
using Data = std::function<ir::Scalar(int64_t)>;

/// An input, a scalar or a compute.
struct Source {
  int id = 0;
  Argument declared;
  DType type = f32;
  Terms shape;

  Data data;  // unless it is a compute

  Terms indices;
  std::optional<Term> element;
  RecurrenceOptions order = {.axis = 0};

  [[nodiscard]] const Tensor& tensor() const { return std::get<Tensor>(declared); }
  [[nodiscard]] Term at(const Terms& position) const;
};

/// Defines tensors in Lanewise, and keeps their formulas for the oracle.
class Computes {
 public:
  Source input(const Terms& shape, DType type, Data data);
  Term scalar(DType type, ir::Scalar value);
  Source compute(const Terms& shape, const std::function<Term(const Terms&)>& element);
  Source recurrence(const Terms& shape, DType type, RecurrenceOptions order,
                    const std::function<Term(const Source&, const Terms&)>& element);

  /// Each comes after those that it reads.
  [[nodiscard]] const std::vector<Source>& sources() const { return sources_; }

 private:
  std::vector<Source> sources_;
  int count_ = 0;
};

}  // namespace lanewise::fuzz
