#include <cuda.h>

#include <bit>
#include <cstring>
#include <map>
#include <regex>
#include <utility>

#include "tests/targets/launcher/stand_in.h"

// The launcher uses the name that every driver has.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

using stand_in::contexts;
using stand_in::driver;
using stand_in::installation;

namespace {

/// For the calls that need a context.
template <class Action>
CUresult succeed(const Action& action) {
  if (contexts().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  driver().require(!contexts().back()->is_destroyed, "a call in a destroyed context");
  action();
  return CUDA_SUCCESS;
}

template <class Result, class Value>
CUresult answer(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUcontext handle_of(stand_in::Context* context) { return reinterpret_cast<CUcontext>(context); }
void* pointer_of(CUdeviceptr address) { return std::bit_cast<void*>(address); }

/// From the release history in the PTX manual.
int newest_ptx() {
  static const std::map<int, int> by_driver = {{11020, 72}, {11080, 78}, {12000, 80}, {12020, 82},
                                               {12060, 85}, {12070, 86}, {12080, 87}, {13000, 90}};
  return by_driver.at(installation().cuda_version);
}

}  // namespace

CUresult cuInit(unsigned) { return static_cast<CUresult>(installation().start_error); }
CUresult cuDriverGetVersion(int* version) { return answer(version, installation().cuda_version); }
CUresult cuGetErrorName(CUresult error, const char** name) {
  return answer(name, error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN");
}
CUresult cuDeviceGetCount(int* count) { return answer(count, 2); }
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, "Stand-in", length);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, installation().capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, installation().capability % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, installation().cuda_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 23}};
  return answer(value, values.at(attribute));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return answer(context, handle_of(stand_in::primary_context(device)));
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer(context, contexts().empty() ? nullptr : handle_of(contexts().back()));
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return succeed([&] { *device = contexts().back()->device; });
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {  // NOLINT(google-runtime-int)
  return answer(id, reinterpret_cast<stand_in::Context*>(context)->id);
}
CUresult cuCtxPushCurrent(CUcontext context) {
  contexts().push_back(reinterpret_cast<stand_in::Context*>(context));
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  return succeed([&] {
    *context = handle_of(contexts().back());
    contexts().pop_back();
  });
}
CUresult cuCtxSynchronize() {
  return succeed([] { driver().synchronize_device(); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  const std::string ptx = static_cast<const char*>(image);
  static const std::regex header(R"(\.version (\d)\.(\d)\n\.target sm_(\d+)(a?))");
  std::smatch found;
  if (!std::regex_search(ptx, found, header)) return CUDA_ERROR_INVALID_PTX;
  if (std::stoi(found.str(1) + found.str(2)) > newest_ptx()) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  const int needed = std::stoi(found.str(3)), present = installation().capability;
  if (found.length(4) > 0 ? needed != present : needed > present) return CUDA_ERROR_INVALID_PTX;
  return succeed([&] { *module = reinterpret_cast<CUmodule>(driver().load(ptx)); });
}
CUresult cuModuleUnload(CUmodule module) {
  return succeed([&] { driver().unload(module); });
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return succeed([&] { *function = reinterpret_cast<CUfunction>(driver().function(module, name)); });
}
CUresult cuFuncGetAttribute(int*, CUfunction_attribute, CUfunction) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute attribute, int value) {
  const bool fits = attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                    value <= installation().cuda_shared_bytes;
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned, CUstream stream, void** values, void**) {
  return succeed([&] {
    driver().launch({reinterpret_cast<stand_in::Function*>(function), {gx, gy, gz}, {bx, by, bz}, stream},
                    values);
  });
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  return succeed([&] { *memory = reinterpret_cast<CUdeviceptr>(driver().allocate(bytes)); });
}
CUresult cuMemFree(CUdeviceptr memory) {
  return succeed([&] { driver().free(pointer_of(memory)); });
}
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (!installation().has_pools) return CUDA_ERROR_NOT_SUPPORTED;
  const CUmemPoolProps copy = *properties;
  driver().require(copy.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                       copy.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                       copy.reserved[sizeof copy.reserved - 1] == 0,
                   "wrong pool properties");
  return succeed([&] { *pool = static_cast<CUmemoryPool>(driver().create_pool(copy.location.id)); });
}
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attribute, void*) {
  return succeed(
      [&] { driver().require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "wrong pool attribute"); });
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, size_t bytes, CUmemoryPool pool, CUstream stream) {
  void* taken = nullptr;
  if (!driver().take_workspace(&taken, bytes, pool, stream)) return CUDA_ERROR_OUT_OF_MEMORY;
  return succeed([&] { *memory = reinterpret_cast<CUdeviceptr>(taken); });
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  return succeed([&] { driver().give_workspace(pointer_of(memory), stream); });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return succeed([&] { std::memcpy(pointer_of(to), from, bytes); });
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return succeed([&] { std::memcpy(to, pointer_of(from), bytes); });
}
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t bytes, CUstream) {
  return succeed([&] { driver().cleared_bytes = bytes; });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return succeed([&] { *stream = reinterpret_cast<CUstream>(driver().create_stream()); });
}
CUresult cuStreamDestroy(CUstream stream) {
  return succeed([&] { driver().destroy_stream(stream); });
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return answer(context, handle_of(reinterpret_cast<stand_in::Stream*>(stream)->context));
}
CUresult cuStreamSynchronize(CUstream stream) {
  return succeed([&] { driver().synchronize(stream); });
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return succeed([&] {
    *status = driver().is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  const bool was_relaxed =
      std::exchange(stand_in::relaxed_capture(), *mode == CU_STREAM_CAPTURE_MODE_RELAXED);
  return answer(mode, was_relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return succeed([&] { *event = reinterpret_cast<CUevent>(driver().create_event()); });
}
CUresult cuEventDestroy(CUevent event) {
  return succeed([&] { driver().destroy_event(event); });
}
CUresult cuEventRecord(CUevent event, CUstream) {
  return succeed([&] { driver().record(event); });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return answer(milliseconds, stand_in::Driver::milliseconds_between(start, end));
}
