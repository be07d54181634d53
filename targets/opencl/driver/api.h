#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>
#include <string_view>

namespace lanewise::runtime::opencl {

// clang-format off
#define LANEWISE_OPENCL_FUNCTIONS(each) \
  each(clGetPlatformIDs) each(clGetPlatformInfo) each(clGetDeviceIDs) each(clGetDeviceInfo) \
  each(clCreateContext) each(clCreateCommandQueue) each(clGetCommandQueueInfo) each(clReleaseCommandQueue) \
  each(clFlush) each(clFinish) each(clCreateBuffer) each(clGetMemObjectInfo) each(clReleaseMemObject) \
  each(clEnqueueWriteBuffer) each(clEnqueueReadBuffer) each(clEnqueueFillBuffer) \
  each(clCreateProgramWithSource) each(clBuildProgram) each(clGetProgramBuildInfo) each(clReleaseProgram) \
  each(clCreateKernel) each(clSetKernelArg) each(clEnqueueNDRangeKernel) each(clReleaseKernel) \
  each(clGetKernelWorkGroupInfo) each(clGetEventProfilingInfo) each(clReleaseEvent) \
  each(clEnqueueMarkerWithWaitList) each(clGetEventInfo)
// clang-format on

struct Api {
#define LANEWISE_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  LANEWISE_OPENCL_FUNCTIONS(LANEWISE_DECLARE)
#undef LANEWISE_DECLARE
};

/// The ICD loader's functions. Throws CallError if it is missing.
const Api& api();

/// Throws a CallError that says what could not be done, unless `status` is CL_SUCCESS.
void check(cl_int status, std::string_view action);

/// What one of the clGet...Info functions gives; `keys` are its leading arguments.
template <class Value, class Function, class... Keys>
Value query(Function function, Keys... keys) {
  Value value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles
  check(function(keys..., sizeof(Value), static_cast<void*>(&value), nullptr), "describe an object");
  return value;
}

template <class Function, class... Keys>
std::string query_text(Function function, Keys... keys) {
  size_t size = 0;
  check(function(keys..., 0, nullptr, &size), "describe an object");
  std::string text(size + 1, '\0');
  check(function(keys..., size, text.data(), nullptr), "describe an object");
  return text.substr(0, text.find('\0'));
}

}  // namespace lanewise::runtime::opencl
