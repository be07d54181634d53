#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lanewise::runtime {

/// An index or a condition of a call, as straight-line code that needs no IR. Arithmetic saturates, so a size
/// too large for 64 bits fails the limit that it is compared with.
struct Formula {
  /// Saved kernels hold these numbers: add to the end only.
  enum class Op : uint8_t {
    constant,  // a
    input,     // inputs[a]
    add,       // from here on, a, b and c number earlier steps
    multiply,
    divide,
    modulo,
    minimum,
    maximum,
    less,
    less_equal,
    equal,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    select,  // a ? b : c
  };
  struct Step {
    Op op = Op::constant;
    int64_t a = 0, b = 0, c = 0;
  };

  std::vector<Step> steps;  // the last one gives the result
  int64_t constant = 0;     // the result if there are no steps

  int64_t operator()(const int64_t* inputs) const { return steps.empty() ? constant : run(inputs); }
  [[nodiscard]] int64_t run(const int64_t* inputs) const;
  /// Whether it reads only earlier steps and the first `input_count` inputs.
  [[nodiscard]] bool is_valid(size_t input_count) const;
};

}  // namespace lanewise::runtime
