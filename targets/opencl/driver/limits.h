#pragma once

#include "targets/opencl/driver/api.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/variant.h"

// What an OpenCL device can run.
namespace lanewise::runtime::opencl {

bool has_extension(cl_device_id device, std::string_view name);
/// Whether the driver is NVIDIA's own.
bool is_nvidia(cl_device_id device);

DriverLimits limits_of(cl_device_id device);

/// Throws CallError if the launch's block, or its local memory, is more than the device gives `kernel`.
void check_kernel(cl_kernel kernel, const Launch& launch, cl_device_id device);

}  // namespace lanewise::runtime::opencl
