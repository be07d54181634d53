#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"
#include "tests/support/guarded_array.h"

namespace lanewise::testing {

/// What a kernel is called with. Both lists have an entry for each argument.
struct Call {
  std::vector<Extents> shapes;
  std::vector<Elements> arguments;  // those of the outputs are not used
  Placement placement = Placement::packed;
  bool in_place = false;  // passes one array for each in-place pair
};

/// A kernel wrote to an input, or outside its arrays.
struct StrayWrite : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs a schedule on guarded arrays, and gives the elements of each output at its position. `runner` is a
/// target, or "simulate:TARGET" for the interpreter.
std::vector<Elements> run(const Schedule& schedule, const Call& call, const std::string& runner);

/// Such as "A[2, 0]", for a row-major position.
std::string element_name(const std::string& tensor, const Extents& shape, int64_t position);
std::string number_text(DType type, ir::Scalar value);

}  // namespace lanewise::testing
