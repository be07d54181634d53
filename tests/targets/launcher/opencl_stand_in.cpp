// The system's OpenCL, but for the answers that environment variables replace.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace {

cl_int copy_out(const void* value, size_t bytes, void* result, size_t* result_bytes) {
  if (result != nullptr) std::memcpy(result, value, bytes);
  if (result_bytes != nullptr) *result_bytes = bytes;
  return CL_SUCCESS;
}

/// STAND_IN_CL_ and then the question's number.
const char* replacement(cl_uint question) {
  return std::getenv(("STAND_IN_CL_" + std::to_string(question)).c_str());
}

/// Digits are a number of the size asked for, and anything else is text.
cl_int answer(const std::string& text, size_t room, void* result, size_t* result_bytes) {
  if (text.find_first_not_of("0123456789") != std::string::npos)
    return copy_out(text.c_str(), text.size() + 1, result, result_bytes);
  const cl_ulong number = std::stoull(text);
  return copy_out(&number, room, result, result_bytes);
}

}  // namespace

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info question, size_t room, void* result,
                       size_t* result_bytes) {
  if (const char* text = replacement(question)) return answer(text, room, result, result_bytes);
  return reinterpret_cast<decltype(&clGetDeviceInfo)>(dlsym(RTLD_NEXT, "clGetDeviceInfo"))(
      device, question, room, result, result_bytes);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info question,
                                size_t room, void* result, size_t* result_bytes) {
  if (const char* text = replacement(question)) return answer(text, room, result, result_bytes);
  return reinterpret_cast<decltype(&clGetKernelWorkGroupInfo)>(dlsym(RTLD_NEXT, "clGetKernelWorkGroupInfo"))(
      kernel, device, question, room, result, result_bytes);
}
