#include "targets/runtime/launcher.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/interrupt.h"
#include "ir/support/nested_loops.h"
#include "targets/runtime/scratch.h"

namespace lanewise::runtime {
namespace {

/// What a kernel takes for an array. A cl_mem has no arithmetic: its offset travels as the origin.
void* pointer_to(const ArrayView& array) {
  return array.device.kind == DeviceKind::opencl ? array.data : array.address();
}

/// The pointers of the arguments, then those of the workspace that is in use.
class Buffers {
 public:
  explicit Buffers(const ReadyCall& call)
      : call_(call),
        pointers_(call.arguments.size() + call.variant.workspace.size()),
        workspace_(pointers_.data() + call.arguments.size()) {
    for (size_t n = 0; n < call.arguments.size(); ++n) {
      const ArrayView* array = call.arguments[n].array();
      pointers_[n] = array != nullptr ? pointer_to(*array) : nullptr;
    }
  }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() {
    for (size_t n = 0; n < acquired_; ++n) release(n);
  }

  void* address(int buffer) { return static_cast<void*>(&pointers_[buffer]); }

  void acquire_before(int launch) {
    const std::vector<Workspace>& all = call_.variant.workspace;
    for (; acquired_ < all.size() && all[acquired_].first <= launch; ++acquired_) {
      workspace_[acquired_] =
          call_.driver.acquire(std::max<int64_t>(all[acquired_].bytes(call_.inputs), 1), call_.stream);
    }
  }

  /// Releasing early lets a long chain of stages run in the memory of a few.
  void release_after(int launch) {
    for (size_t n = released_; n < acquired_; ++n) {
      if (call_.variant.workspace[n].last <= launch) release(n);
    }
    while (released_ < acquired_ && workspace_[released_] == nullptr) ++released_;
  }

  void swap(const std::array<int, 2>& pair) { std::swap(pointers_[pair[0]], pointers_[pair[1]]); }

 private:
  void release(size_t n) {
    if (workspace_[n] != nullptr) call_.driver.release(workspace_[n], call_.stream);
    workspace_[n] = nullptr;
  }

  const ReadyCall& call_;
  Scratch<void*> pointers_;
  void** workspace_;
  size_t acquired_ = 0, released_ = 0;
};

bool is_empty(const Grid& grid) { return std::ranges::min(grid) <= 0; }

Grid grid_of(const ReadyCall& call, const Launch& launch) {
  const Grid grid = {launch.grid[0](call.inputs), launch.grid[1](call.inputs), launch.grid[2](call.inputs)};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis] <= call.variant.max_grid[axis] || is_empty(grid)) continue;
    throw CallError(fmt::format(
        "kernel '{}': these sizes need {} blocks along block_{} in launch '{}', and the limit is {}",
        call.contract.name, grid[axis], "xyz"[axis], launch.name, call.variant.max_grid[axis]));
  }
  return grid;
}

/// A call passes the very same array for the two, or else arrays that do not overlap.
bool copies_to_itself(const ReadyCall& call, const Launch& launch) {
  if (launch.only_copies < 0) return false;
  const ArrayView &output = *call.arguments[launch.only_copies].array(),
                  &input = *call.arguments[call.contract.arguments[launch.only_copies].in_place_of].array();
  return pointer_to(output) == pointer_to(input) &&
         (output.device.kind != DeviceKind::opencl || output.byte_offset == input.byte_offset);
}

TensorView view_of(const ReadyCall& call, const Launch::TensorMap& map, void* data) {
  TensorView view = {data, map.element_bytes, static_cast<int>(map.box.size())};
  for (size_t d = 0, from = map.box.size(); from-- > 0; ++d) {
    view.shape[d] = map.shape[from](call.inputs);
    view.strides[d] = map.strides[from](call.inputs) * map.element_bytes;
    view.box[d] = map.box[from];
  }
  return view;
}

void run_launch(const ReadyCall& call, size_t index, const Grid& grid, Buffers& buffers) {
  const Launch& launch = call.variant.launches[index];
  const size_t buffer_count = launch.buffers.size(), parameter_count = launch.parameters.size();
  // Every driver reads as many of the low bytes of a parameter as the kernel declares.
  const Scratch<int64_t, 128> parameters(parameter_count);
  const Scratch<void*, 192> values(buffer_count + parameter_count + launch.tensor_maps.size());
  for (size_t n = 0; n < buffer_count; ++n) values[n] = buffers.address(launch.buffers[n]);
  const Scratch<EncodedTensor, 8> maps(launch.tensor_maps.size());
  for (size_t n = 0; n < launch.tensor_maps.size(); ++n) {
    const Launch::TensorMap& map = launch.tensor_maps[n];
    call.module.encode(view_of(call, map, *static_cast<void**>(values[map.buffer])), maps[n]);
    values[buffer_count + parameter_count + n] = &maps[n];
  }

  const int64_t steps = launch.steps(call.inputs);
  for (call.step = 0; call.step < steps; ++call.step) {
    for (size_t n = 0; n < parameter_count; ++n) {
      const Launch::Parameter& parameter = launch.parameters[n];
      parameters[n] = parameter.scalar >= 0 ? call.scalars[parameter.scalar] : parameter.index(call.inputs);
      values[buffer_count + n] = &parameters[n];
    }
    call.module.launch(index, grid, values.data(), call.stream);
  }
}

}  // namespace

void run_launches(const ReadyCall& call) {
  const std::vector<Launch>& launches = call.variant.launches;
  // All grids first, so that a refusal comes before anything is written.
  const Scratch<Grid> grids(launches.size());
  for (size_t n = 0; n < launches.size(); ++n) grids[n] = grid_of(call, launches[n]);
  if (!call.variant.workspace.empty()) call.driver.require_workspace(call.stream);

  Buffers buffers(call);
  int depth = 0;
  const auto run = [&](size_t n) {
    buffers.acquire_before(static_cast<int>(n));
    if (!is_empty(grids[n]) && !copies_to_itself(call, launches[n])) run_launch(call, n, grids[n], buffers);
    if (depth == 0) buffers.release_after(static_cast<int>(n));
  };
  const auto repeat = [&](const LaunchLoop& loop, const auto& body) {
    ++depth;
    for (int64_t step = 0, steps = loop.steps(call.inputs); step < steps; ++step) {
      InterruptScope::check();
      call.inputs[loop.step] = step;
      body();
      for (const auto& pair : loop.swaps) buffers.swap(pair);
    }
    --depth;
  };
  ir::run_nested(call.variant.loops, 0, launches.size(), run, repeat);
}

}  // namespace lanewise::runtime
