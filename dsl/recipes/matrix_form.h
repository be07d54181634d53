#pragma once

#include "dsl/recipes/structure.h"
#include "ir/machine.h"

// A stage as sums of products that matrix instructions can do, and how each operand can reach them.
namespace lanewise::dsl {

struct ProductOperand {
  enum class Path : uint8_t {
    box,       // a shared tile is a box of the tensor
    unpacked,  // threads compute it in registers, from such a box of narrower data
    reindexed  // it needs a stage of its own, with the product's loops as dimensions
  };

  Tensor tensor;  // the largest that it reads
  ir::Exprs indices;
  Axes axes;
  Path path = Path::box;
  bool has_rows = true;  // or else columns
};

struct MatrixForm {
  Axes rows, columns;            // of each side, the axes that one tile may span
  size_t depth = 0;              // the axis of the reduction that the instructions run along
  bool fuses_reduction = false;  // no axis is long enough for that by itself
  DType type = f16;              // of the factors
  int64_t sums = 1;
  int64_t scaled_terms = 0;  // if not 0, each run of so many terms has a scale
  std::vector<ProductOperand> operands;

  [[nodiscard]] bool unpacks(bool rows_side) const;
};

/// Empty for any other stage, and for one whose sides are too short to be worth an instruction.
std::optional<MatrixForm> as_matrix_product(const Schedule& schedule, const Structure& stage,
                                            const Machine& machine, Precision precision);

}  // namespace lanewise::dsl
