#pragma once

#include "targets/runtime/array_view.h"

namespace lanewise {

/// DLPack's codes. The first two throw CallError for what Lanewise has no counterpart of.
namespace dlpack {
DType dtype_from(int code, int bits, int lanes);
Device device_from(int device_type, int device_id);
int type_code(DType dtype);
int device_type(DeviceKind kind);
}  // namespace dlpack

/// Views a DLTensor. It is a template so that any version of dlpack.h will do.
template <class DLTensor>
ArrayView from_dlpack(const DLTensor& tensor, bool read_only = false) {
  ArrayView array{.data = tensor.data,
                  .byte_offset = static_cast<int64_t>(tensor.byte_offset),
                  .dtype = dlpack::dtype_from(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
                  .device = dlpack::device_from(tensor.device.device_type, tensor.device.device_id),
                  .read_only = read_only};
  detail::set_shape(array, tensor.ndim, tensor.shape, tensor.strides);
  return array;
}

}  // namespace lanewise
