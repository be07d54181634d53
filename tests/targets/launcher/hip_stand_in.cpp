#include <hip/hip_runtime_api.h>

#include <elf.h>

#include <cstring>
#include <utility>

#include "tests/targets/launcher/stand_in.h"

using stand_in::driver;
using stand_in::installation;

namespace {

template <class Action>
hipError_t succeed(const Action& action) {
  action();
  return hipSuccess;
}

/// As HIP 7 does, it keeps the error until it is fetched.
hipError_t fail(hipError_t error) {
  stand_in::last_error() = error;
  return error;
}

bool is_before_5_5() { return installation().hip_version < 50500000; }

}  // namespace

const char* hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory      ? "hipErrorOutOfMemory"
         : error == hipErrorNoBinaryForGpu ? "hipErrorNoBinaryForGpu"
                                           : "hipErrorUnknown";
}
hipError_t hipGetLastError() { return static_cast<hipError_t>(std::exchange(stand_in::last_error(), 0)); }
hipError_t hipRuntimeGetVersion(int* version) {
  return succeed([&] { *version = installation().hip_version; });
}
hipError_t hipGetDeviceCount(int* count) {
  if (installation().start_error != 0) return fail(static_cast<hipError_t>(installation().start_error));
  return succeed([&] { *count = 2; });
}
hipError_t hipGetDevice(int* id) {
  return succeed([&] { *id = stand_in::current_context()->device; });
}
hipError_t hipSetDevice(int id) {
  return succeed([&] { stand_in::contexts() = {stand_in::primary_context(id)}; });
}
hipError_t hipDeviceSynchronize() {
  return succeed([] { driver().synchronize_device(); });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  std::memset(properties, 0x55, sizeof *properties);
  std::strcpy(properties->name, "Stand-in");
  const std::string architecture = installation().processor + installation().features;
  std::memcpy(properties->gcnArchName, architecture.c_str(), architecture.size() + 1);
  properties->multiProcessorCount = 104;
  properties->sharedMemPerBlock = 65536;
  properties->l2CacheSize = 1 << 23;
  properties->maxThreadsPerBlock = properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = 1024;
  properties->maxThreadsDim[2] = 64;
  return hipSuccess;
}

hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned, hipJitOption*, void**) {
  // No size is passed: the section headers end a code object.
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  const std::string bytes(static_cast<const char*>(image),
                          header->e_shoff + size_t{header->e_shnum} * header->e_shentsize);
  const bool is_too_new = is_before_5_5() && header->e_ident[EI_ABIVERSION] > 2;
  if (is_too_new || bytes.find(installation().processor) == std::string::npos)
    return fail(hipErrorNoBinaryForGpu);
  return succeed([&] { *module = reinterpret_cast<hipModule_t>(driver().load(bytes)); });
}
hipError_t hipModuleUnload(hipModule_t module) {
  return succeed([&] { driver().unload(module); });
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return succeed([&] { *function = reinterpret_cast<hipFunction_t>(driver().function(module, name)); });
}
hipError_t hipFuncGetAttribute(int*, hipFunction_attribute, hipFunction_t) {
  return fail(hipErrorNotSupported);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                 unsigned by, unsigned bz, unsigned, hipStream_t stream, void** values,
                                 void**) {
  return succeed([&] {
    driver().launch({reinterpret_cast<stand_in::Function*>(function), {gx, gy, gz}, {bx, by, bz}, stream},
                    values);
  });
}

hipError_t hipMalloc(void** memory, size_t bytes) {
  return succeed([&] { *memory = driver().allocate(bytes); });
}
hipError_t hipFree(void* memory) {
  return succeed([&] { driver().free(memory); });
}
hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  const hipMemPoolProps copy = *properties;
  if (!installation().has_pools) return fail(hipErrorNotSupported);
  driver().require(copy.allocType == hipMemAllocationTypePinned &&
                       copy.location.type == hipMemLocationTypeDevice &&
                       copy.reserved[sizeof copy.reserved - 1] == 0,
                   "wrong pool properties");
  return succeed([&] { *pool = static_cast<hipMemPool_t>(driver().create_pool(copy.location.id)); });
}
hipError_t hipMemPoolSetAttribute(hipMemPool_t, hipMemPoolAttr attribute, void*) {
  return succeed(
      [&] { driver().require(attribute == hipMemPoolAttrReleaseThreshold, "wrong pool attribute"); });
}
hipError_t hipMallocFromPoolAsync(void** memory, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  driver().require(!is_before_5_5() || !driver().is_capturing(stream),
                   "workspace that the graph will not own");
  const bool has_memory = driver().take_workspace(memory, bytes, pool, stream);
  return has_memory || installation().hip_version < 60000000 ? hipSuccess : fail(hipErrorOutOfMemory);
}
hipError_t hipFreeAsync(void* memory, hipStream_t stream) {
  return succeed([&] { driver().give_workspace(memory, stream); });
}
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, size_t bytes, hipStream_t) {
  return succeed([&] { std::memcpy(to, from, bytes); });
}
hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, size_t bytes, hipStream_t) {
  return succeed([&] { std::memcpy(to, from, bytes); });
}
hipError_t hipMemsetD8Async(hipDeviceptr_t, unsigned char, size_t bytes, hipStream_t) {
  return succeed([&] { driver().cleared_bytes = bytes; });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) {
  return succeed([&] { *stream = reinterpret_cast<hipStream_t>(driver().create_stream()); });
}
hipError_t hipStreamDestroy(hipStream_t stream) {
  return succeed([&] { driver().destroy_stream(stream); });
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
  return succeed([&] { driver().synchronize(stream); });
}
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return succeed([&] {
    *status = driver().is_capturing(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  });
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  const bool was_relaxed = std::exchange(stand_in::relaxed_capture(), *mode == hipStreamCaptureModeRelaxed);
  return succeed([&] { *mode = was_relaxed ? hipStreamCaptureModeRelaxed : hipStreamCaptureModeGlobal; });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) {
  return succeed([&] { *event = reinterpret_cast<hipEvent_t>(driver().create_event()); });
}
hipError_t hipEventDestroy(hipEvent_t event) {
  return succeed([&] { driver().destroy_event(event); });
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
  return succeed([&] { driver().record(event); });
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return succeed([&] { *milliseconds = stand_in::Driver::milliseconds_between(start, end); });
}
