#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/support/limits.h"
#include "targets/compiled.h"
#include "targets/runtime/contract.h"

namespace lanewise::runtime {

/// Numbers the inputs of a variant's formulas: the sizes; then each array's strides and origin; then the
/// step of a launch, and that of each loop around it. An origin counts the bytes from the start of an OpenCL
/// buffer to the array's first one. An integer scalar has its value there.
class InputNumbers {
 public:
  explicit InputNumbers(const Contract& contract) : starts_{contract.sizes.size()} {
    for (const ArgumentInfo& argument : contract.arguments)
      starts_.push_back(starts_.back() + argument.rank + 1);
  }
  [[nodiscard]] size_t stride(size_t argument, size_t dimension) const {
    return starts_[argument] + dimension;
  }
  [[nodiscard]] size_t origin(size_t argument) const { return starts_[argument + 1] - 1; }
  [[nodiscard]] size_t step() const { return starts_.back(); }
  [[nodiscard]] size_t loop_step(size_t depth) const { return step() + 1 + depth; }
  [[nodiscard]] size_t count() const { return loop_step(ir::limits::repetition_depth); }

 private:
  std::vector<size_t> starts_;
};

/// What the host must know of an ir::Launch.
struct Launch {
  struct Parameter {
    int scalar = -1;  // the scalar argument that it is, or else
    Formula index;
    int bytes = 8;
  };
  /// Describes a tensor to TMA. It is passed after the parameters.
  struct TensorMap {
    int buffer = 0;  // its place in `buffers`
    int element_bytes = 0;
    std::vector<Formula> shape, strides;  // in elements
    std::vector<int64_t> box;
  };

  std::string name;
  std::vector<int> buffers;  // places among the arguments, followed by the workspace
  std::vector<Parameter> parameters;
  std::array<int, 3> block = {1, 1, 1};
  std::array<Formula, 3> grid;
  Formula steps;
  std::vector<TensorMap> tensor_maps;
  std::vector<int> unread;  // those of `buffers` that it is known only to write
  int only_copies = -1;     // this output from its in-place input, so it is skipped if they are one array
};

/// The launches from `first` to `last` run `steps` times, and pairs of workspace swap after each.
struct LaunchLoop {
  Formula steps;
  size_t first = 0, last = 0;
  size_t step = 0;  // the input that counts
  std::vector<std::array<int, 2>> swaps;
};

/// Memory that is held from before the launch `first` until after the launch `last`.
struct Workspace {
  Formula bytes;
  int first = 0, last = 0;
};

/// An ir::Program, compiled.
struct Variant {
  bool packed = true;
  Formula condition;
  std::array<int64_t, 3> max_grid = {};
  std::vector<Workspace> workspace;  // in order of `first`
  std::vector<Launch> launches;
  std::vector<LaunchLoop> loops;  // in order of `first`
  targets::Compiled compiled;
};

}  // namespace lanewise::runtime
