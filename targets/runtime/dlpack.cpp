#include "targets/runtime/dlpack.h"

#include <fmt/format.h>

#include "ir/support/error.h"

namespace lanewise::dlpack {
namespace {

// From DLPack's own header.
enum DlpackType : uint8_t {
  dl_int = 0,
  dl_uint = 1,
  dl_float = 2,
  dl_bfloat = 4,
  dl_bool = 6,
  dl_float8_e4m3fn = 10,
  dl_float8_e5m2 = 12
};
enum DlpackDevice : uint8_t {
  dl_cpu = 1,
  dl_cuda = 2,
  dl_cuda_host = 3,
  dl_opencl = 4,
  dl_rocm = 10,
  dl_rocm_host = 11,
  dl_cuda_managed = 13
};

}  // namespace

int type_code(DType dtype) {
  if (dtype == bf16) return dl_bfloat;
  if (is_float8(dtype)) return dtype == f8e4m3 ? dl_float8_e4m3fn : dl_float8_e5m2;
  if (dtype == bool_) return dl_bool;
  return is_float(dtype) ? dl_float : is_signed(dtype) ? dl_int : dl_uint;
}

DType dtype_from(int code, int bits, int lanes) {
  for (const DType dtype : ir::tensor_types) {
    if (lanes == 1 && type_code(dtype) == code && size_of(dtype) * 8 == bits) return dtype;
  }
  throw CallError(fmt::format("unsupported dtype (DLPack code {}, {} bits, {} lanes)", code, bits, lanes));
}

Device device_from(int device_type, int device_id) {
  switch (device_type) {
    case dl_cpu:
    case dl_cuda_host:
    case dl_rocm_host:
      return {};
    case dl_cuda:
    case dl_cuda_managed:
      return {DeviceKind::cuda, device_id};
    case dl_rocm:
      return {DeviceKind::rocm, device_id};
    case dl_opencl:
      return {DeviceKind::opencl, device_id};
    default:
      throw CallError(fmt::format("unsupported device (DLPack type {})", device_type));
  }
}

int device_type(DeviceKind kind) {
  return std::array{dl_cpu, dl_cuda, dl_rocm, dl_opencl}.at(static_cast<size_t>(kind));
}

}  // namespace lanewise::dlpack
