#include "targets/opencl/driver/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace lanewise::runtime::opencl {
namespace {

std::string obstacle_of(cl_device_id device) {
  const auto get = api().clGetDeviceInfo;
  // A device of OpenCL 1.0 does not know the second question.
  for (const auto& [question, prefix] :
       {std::pair(CL_DEVICE_VERSION, "OpenCL"), {CL_DEVICE_OPENCL_C_VERSION, "OpenCL C"}}) {
    const std::string answer = query_text(get, device, question);
    for (const char* old : {"1.0", "1.1"}) {
      if (answer.starts_with(fmt::format("{} {}", prefix, old)))
        return fmt::format("has {} {}, and Lanewise needs 1.2", prefix, old);
    }
  }
  if (query<cl_bool>(get, device, CL_DEVICE_AVAILABLE) == CL_FALSE) return "is not available";
  if (query<cl_bool>(get, device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) return "has no OpenCL compiler";
  if (query_text(get, device, CL_DEVICE_PROFILE) == "EMBEDDED_PROFILE" &&
      !has_extension(device, "cles_khr_int64"))
    return "has no 64-bit integers";
  return "";
}

}  // namespace

bool has_extension(cl_device_id device, std::string_view name) {
  return query_text(api().clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).find(name) != std::string::npos;
}

bool is_nvidia(cl_device_id device) { return has_extension(device, "cl_nv_device_attribute_query"); }

DriverLimits limits_of(cl_device_id device) {
  const auto get = api().clGetDeviceInfo;
  const size_t bytes = std::min<size_t>(query<size_t>(get, device, CL_DEVICE_MAX_PARAMETER_SIZE),
                                        std::numeric_limits<int>::max());
  const std::string obstacle = obstacle_of(device);
  return {.max_parameter_bytes = static_cast<int>(bytes),
          .obstacle = obstacle.empty()
                          ? ""
                          : fmt::format("{} {}", query_text(get, device, CL_DEVICE_NAME), obstacle)};
}

void check_kernel(cl_kernel kernel, const Launch& launch, cl_device_id device) {
  // NVIDIA's driver answers 256 even for kernels that run with 1024. Its compiler fits a kernel to the
  // required size, and refuses too much local memory.
  if (is_nvidia(device)) return;
  const auto of_device = api().clGetDeviceInfo;
  const auto of_kernel = api().clGetKernelWorkGroupInfo;
  const auto require = [&](uint64_t needed, uint64_t allowed, const char* what, const char* advice) {
    if (needed <= allowed) return;
    throw CallError(fmt::format("a block of launch '{}' has {} {}, but {} allows it {}; {}", launch.name,
                                needed, what, query_text(of_device, device, CL_DEVICE_NAME), allowed,
                                advice));
  };
  require(static_cast<uint64_t>(launch.block[0]) * launch.block[1] * launch.block[2],
          query<size_t>(of_kernel, kernel, device, CL_KERNEL_WORK_GROUP_SIZE), "threads",
          "bind fewer, or give each a smaller tile");
  require(query<cl_ulong>(of_kernel, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE),
          query<cl_ulong>(of_device, device, CL_DEVICE_LOCAL_MEM_SIZE), "bytes of local memory",
          "build it for this device");
}

}  // namespace lanewise::runtime::opencl
