#include <elf.h>
#include <fmt/format.h>

#include <algorithm>

#include "targets/rocm/driver/infinity_cache.h"
#include "targets/rocm/driver/library.h"
#include "targets/runtime/gpu_platform.h"

namespace lanewise::runtime {
namespace {

constexpr int major_unit = 10'000'000, minor_unit = 100'000;  // of a version
constexpr int error_no_device = 100, error_invalid_device = 101;
constexpr char abi_of_version_4 = 2;  // in a code object's header

/// hipDeviceProp_t as HIP 5 has it. HIP 6 changed the struct, and gave the function that fills the new one a
/// new symbol; the plain hipGetDeviceProperties still fills this one.
struct DeviceProperties {
  std::array<char, 256> name;
  size_t memory_bytes, shared_bytes_per_block;
  int registers_per_block, wave_size, max_threads;
  std::array<int, 3> max_block, max_grid;
  std::array<int, 3> clocks_and_bus;
  size_t constant_bytes;
  int major, minor, processors, l2_bytes;
  std::array<int, 8> flags_and_pci_address;
  size_t shared_bytes_per_processor;
  std::array<int, 3> more_flags;
  std::array<char, 256> architecture;
  std::array<char, 4096> room_for_the_rest;
};

class Hip : public GpuPlatform {
 public:
  Hip() {
    const SharedLibrary library = open_hip_library();
    const int count = count_devices(library);
    bind(library);
    int version = 0;
    check(runtime_version_(&version), "tell its version");
    captures_pools = version >= 5 * major_unit + 5 * minor_unit;
    for (int n = 0; n < count; ++n) devices.push_back(describe(n, version));
    create_drivers();
  }

  int current() override {
    int device = 0;
    check(get_device_(&device), "tell the current device");
    return device;
  }

  int enter(const GpuContext& context) override {
    int previous = context.device;
    succeeded(get_device_(&previous));
    return previous != context.device && succeeded(set_device_(context.device)) ? previous : -1;
  }

  void leave(int previous) noexcept override { succeeded(set_device_(previous)); }

  /// From HIP 7 on, an error stays until it is fetched, and PyTorch would take it for that of its next
  /// launch.
  void forget_error() const noexcept override {
    if (fetch_last_error_ != nullptr) fetch_last_error_();
  }

  void* load(const std::string& image, int device) override {
    void* module = nullptr;
    const int status = functions.load_module(&module, image.data(), 0, nullptr, nullptr);
    if (succeeded(status)) return module;
    const DeviceInfo& info = devices[device];
    const bool is_too_new =
        info.hip_version < 6 && image.size() > EI_ABIVERSION && image[EI_ABIVERSION] > abi_of_version_4;
    throw CallError(fmt::format(
        "the driver could not load it: {}; {}{} needs one built for 'rocm:{}'", error_name(status),
        is_too_new ? "its code object is for HIP 6 or later, and " : "", info.name, info.architecture));
  }

  [[nodiscard]] std::string error_name(int status) const override {
    return fmt::format("{} ({})", error_name_(status), status);
  }

 private:
  /// Before anything else is bound, since a runtime with no device may be of any age.
  int count_devices(const SharedLibrary& library) {
    library.bind(error_name_, "hipGetErrorName");
    library.bind_if_present(fetch_last_error_, "hipGetLastError");
    library.bind(count_devices_, "hipGetDeviceCount");
    int count = 0;
    const int status = count_devices_(&count);
    if (succeeded(status) && count > 0) return count;
    if (is_amd_gpu_forbidden())
      throw CallError(
          "this user may not open /dev/kfd, which leads to the AMD GPU; join the group that owns it");
    if (status != error_no_device && status != error_invalid_device) check(status, "start HIP");
    throw DeviceMissing(
        fmt::format("no ROCm device was found: HIP reports {}", status != 0 ? error_name(status) : "none"));
  }

  [[nodiscard]] DeviceInfo describe(int device, int version) const {
    DeviceProperties properties{};
    check(device_properties_(&properties, device), "describe a device");
    return {.device = {DeviceKind::rocm, device},
            .name = properties.name.data(),
            .architecture = properties.architecture.data(),
            .is_gpu = true,
            .processors = properties.processors,
            .max_threads = properties.max_threads,
            .max_block = {properties.max_block.begin(), properties.max_block.end()},
            .max_shared_bytes = static_cast<int64_t>(properties.shared_bytes_per_block),
            .cache_bytes =
                std::max<int64_t>(properties.l2_bytes, infinity_cache_bytes(properties.architecture.data())),
            .hip_version = version / major_unit};
  }

  void bind(const SharedLibrary& library) {
    library.bind(runtime_version_, "hipRuntimeGetVersion");
    library.bind(device_properties_, "hipGetDeviceProperties");
    library.bind(get_device_, "hipGetDevice");
    library.bind(set_device_, "hipSetDevice");

    library.bind(functions.load_module, "hipModuleLoadDataEx");
    library.bind(functions.unload_module, "hipModuleUnload");
    library.bind(functions.get_function, "hipModuleGetFunction");
    library.bind(functions.get_function_attribute, "hipFuncGetAttribute");
    library.bind(functions.launch, "hipModuleLaunchKernel");
    library.bind(functions.allocate, "hipMalloc");
    library.bind(functions.free, "hipFree");
    library.bind(functions.create_pool, "hipMemPoolCreate");
    library.bind(functions.set_pool_attribute, "hipMemPoolSetAttribute");
    library.bind(functions.allocate_async, "hipMallocFromPoolAsync");
    library.bind(functions.free_async, "hipFreeAsync");
    library.bind(functions.copy_in_async, "hipMemcpyHtoDAsync");
    library.bind(functions.copy_out_async, "hipMemcpyDtoHAsync");
    library.bind(functions.fill_async, "hipMemsetD8Async");
    library.bind(functions.create_stream, "hipStreamCreateWithFlags");
    library.bind(functions.destroy_stream, "hipStreamDestroy");
    library.bind(functions.synchronize_stream, "hipStreamSynchronize");
    library.bind(functions.is_capturing, "hipStreamIsCapturing");
    library.bind(functions.exchange_capture_mode, "hipThreadExchangeStreamCaptureMode");
    library.bind(functions.create_event, "hipEventCreateWithFlags");
    library.bind(functions.destroy_event, "hipEventDestroy");
    library.bind(functions.record_event, "hipEventRecord");
    library.bind(functions.elapsed_milliseconds, "hipEventElapsedTime");
  }

  const char* (*error_name_)(int status) = nullptr;
  int (*fetch_last_error_)() = nullptr;
  int (*runtime_version_)(int* version) = nullptr;
  int (*count_devices_)(int* count) = nullptr;
  int (*device_properties_)(DeviceProperties* properties, int device) = nullptr;
  int (*get_device_)(int* device) = nullptr;
  int (*set_device_)(int device) = nullptr;
};

}  // namespace

std::unique_ptr<Platform> open_rocm() { return std::make_unique<Hip>(); }

}  // namespace lanewise::runtime
