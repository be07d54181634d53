#pragma once

#include "python/gil.h"
#include "targets/runtime/array_view.h"

namespace lanewise::python {

/// What PyTorch is doing on this thread, as far as it bears on a call.
struct TorchMode {
  bool may_record_gradients = false;  // grad mode is looked up only for a tensor that requires one
  bool records_tangents = false;      // forward-mode differentiation
  bool is_tracing = false;
  bool intercepts_methods = false;  // as under torch.set_default_device
};

/// DLPack tells where a tensor's elements would be, but not that they are there, nor that PyTorch is keeping
/// track of them. These checks are on the path of every call, so they ask only PyTorch's C functions.
class TorchTensors {
 public:
  explicit TorchTensors(py::handle adapter);

  [[nodiscard]] TorchMode current_mode() const;
  /// Throws CallError, with the reason alone, if a kernel must not be given `view` for `tensor`.
  void check(py::handle tensor, const ArrayView& view, const TorchMode& mode) const;

 private:
  struct Storage {
    int64_t offset = 0;  // of the tensor, in elements
    int64_t bytes = 0;
  };
  using Getter = int32_t (*)(void* const* tensor, int64_t* result);

  [[nodiscard]] Storage storage_of(py::handle tensor) const;
  void check_tracking(py::handle tensor, const TorchMode& mode) const;
  void check_memory(py::handle tensor, const ArrayView& view) const;

  py::object is_grad_enabled_, is_jit_tracing_, dispatch_mode_count_, has_function_mode_, has_tracing_mode_;
  py::object forward_ad_, dual_level_name_, disable_function_modes_;
  py::object requires_grad_, is_neg_, storage_, storage_offset_, implementation_;
  // From PyTorch's stable C interface, where the release has them: they take a fraction of the methods' time.
  Getter get_storage_offset_ = nullptr, get_storage_bytes_ = nullptr;
};

}  // namespace lanewise::python
