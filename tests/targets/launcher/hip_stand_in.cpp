#include <hip/hip_runtime_api.h>

#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/targets/launcher/stand_in.h"

using stand_in::driver;

namespace {

template <class Action>
hipError_t succeed(const Action& action) {
  action();
  return hipSuccess;
}

}  // namespace

const char* hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : "hipErrorNoBinaryForGpu";
}
hipError_t hipRuntimeGetVersion(int* version) {
  const char* chosen = std::getenv("STAND_IN_HIP_VERSION");
  return succeed([&] { *version = chosen != nullptr ? std::stoi(chosen) : HIP_VERSION; });
}
hipError_t hipGetDeviceCount(int* count) {
  return succeed([&] { *count = 2; });
}
hipError_t hipGetDevice(int* id) {
  return succeed([&] { *id = stand_in::current_device(); });
}
hipError_t hipSetDevice(int id) {
  return succeed([&] { stand_in::current_device() = id; });
}
hipError_t hipDeviceSynchronize() {
  return succeed([] { driver().require(!driver().capturing, "a wait during a capture"); });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  std::memset(properties, 0x55, sizeof *properties);
  std::strcpy(properties->name, "Stand-in");
  std::strcpy(properties->gcnArchName, "gfx90a:sramecc+:xnack-");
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
  if (bytes.find("gfx90a") == std::string::npos) return hipErrorNoBinaryForGpu;
  return succeed([&] { *module = static_cast<hipModule_t>(driver().load(bytes)); });
}
hipError_t hipModuleUnload(hipModule_t) {
  return succeed([] { ++driver().unloaded; });
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return succeed([&] { *function = reinterpret_cast<hipFunction_t>(driver().function(module, name)); });
}
hipError_t hipFuncGetAttribute(int*, hipFunction_attribute, hipFunction_t) { return hipErrorNotSupported; }
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                 unsigned by, unsigned bz, unsigned, hipStream_t stream, void** values,
                                 void**) {
  return succeed([&] {
    driver().launch({reinterpret_cast<stand_in::Function*>(function), {gx, gy, gz}, {bx, by, bz}, stream},
                    values);
  });
}

hipError_t hipMalloc(void** memory, size_t bytes) {
  driver().unsafe("an allocation");
  return succeed([&] { *memory = driver().allocate(bytes); });
}
hipError_t hipFree(void* memory) {
  driver().unsafe("a free");
  return succeed([&] { driver().free(memory); });
}
hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  const hipMemPoolProps copy = *properties;
  driver().unsafe("a new pool");
  driver().require(copy.allocType == hipMemAllocationTypePinned &&
                       copy.location.type == hipMemLocationTypeDevice &&
                       copy.reserved[sizeof copy.reserved - 1] == 0,
                   "wrong pool properties");
  return succeed([&] { *pool = static_cast<hipMemPool_t>(stand_in::Driver::handle_on(copy.location.id)); });
}
hipError_t hipMemPoolSetAttribute(hipMemPool_t, hipMemPoolAttr attribute, void*) {
  return succeed(
      [&] { driver().require(attribute == hipMemPoolAttrReleaseThreshold, "wrong pool attribute"); });
}
hipError_t hipMallocFromPoolAsync(void** memory, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return driver().take_workspace(memory, bytes, pool, stream) ? hipSuccess : hipErrorOutOfMemory;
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
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t) {
  return succeed([&] { std::memset(to, value, bytes); });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned) {
  return succeed([&] { *stream = static_cast<hipStream_t>(driver().allocate(1)); });
}
hipError_t hipStreamDestroy(hipStream_t stream) {
  return succeed([&] { driver().free(stream); });
}
hipError_t hipStreamSynchronize(hipStream_t) { return hipDeviceSynchronize(); }
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
  return succeed(
      [&] { *status = driver().capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone; });
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  const bool was_relaxed = std::exchange(stand_in::relaxed_capture(), *mode == hipStreamCaptureModeRelaxed);
  return succeed([&] { *mode = was_relaxed ? hipStreamCaptureModeRelaxed : hipStreamCaptureModeGlobal; });
}

// An event holds the number of launches before it, and each launch takes a millisecond.
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) {
  return succeed([&] { *event = static_cast<hipEvent_t>(driver().allocate(8)); });
}
hipError_t hipEventDestroy(hipEvent_t event) {
  return succeed([&] { driver().free(event); });
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) {
  return succeed([&] { *reinterpret_cast<float*>(event) = static_cast<float>(driver().launches.size()); });
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return succeed([&] { *milliseconds = *reinterpret_cast<float*>(end) - *reinterpret_cast<float*>(start); });
}
