#include <fmt/format.h>

#include <atomic>
#include <bit>

#include "targets/cuda/driver/ptx.h"
#include "targets/runtime/gpu_platform.h"
#include "targets/runtime/shared_library.h"

namespace lanewise::runtime {
namespace {

// From cuda.h.
enum DeviceAttribute : uint8_t {
  max_threads_per_block = 1,
  max_block_x = 2,
  max_block_y = 3,
  max_block_z = 4,
  multiprocessor_count = 16,
  l2_cache_size = 38,
  capability_major = 75,
  capability_minor = 76,
  max_shared_per_block_opt_in = 97,
};
constexpr int function_max_dynamic_shared_bytes = 8;
constexpr int jit_error_log = 5, jit_error_log_bytes = 6;
constexpr int error_stub_library = 34, error_no_device = 100;
constexpr uintptr_t last_default_stream = 2;  // null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD

/// What follows a directive on its line: "8.6" for ".version".
std::string_view directive(std::string_view ptx, std::string_view name) {
  const size_t start = ptx.find(fmt::format("\n{} ", name));
  if (start == std::string_view::npos) return "";
  ptx.remove_prefix(start + name.size() + 2);
  return ptx.substr(0, ptx.find_first_of(",\n"));
}

/// 86 for "8.6", and 90 for "sm_90a".
int digits_of(std::string_view text) {
  int number = 0;
  for (const char c : text.substr(0, 8)) number = c >= '0' && c <= '9' ? number * 10 + (c - '0') : number;
  return number;
}

/// CUlaunchAttribute, for CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
struct LaunchAttribute {
  int id = 6;
  alignas(8) std::array<int, 16> value = {1};
};

/// CUlaunchConfig.
struct LaunchConfiguration {
  LaunchShape shape;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count = 1;
};

class Cuda : public GpuPlatform {
 public:
  Cuda() {
    const SharedLibrary library("the NVIDIA driver", "LANEWISE_CUDA_LIBRARY", {"libcuda.so.1"});
    const int count = count_devices(library);
    bind(library);
    check(driver_version_(&version_), "tell its version");
    for (int n = 0; n < count; ++n) devices.push_back(describe(n));
    primary_contexts_ = std::vector<std::atomic<void*>>(count);
    create_drivers();
  }

  [[nodiscard]] DriverLimits limits(int /*index*/) const override {
    using namespace targets::cuda;  // NOLINT(google-build-using-namespace)
    const int ptx = newest_ptx_of(version_);
    return {ptx >= long_parameters_ptx ? long_parameter_bytes : short_parameter_bytes, ptx};
  }

  int current() override {
    int device = 0;
    void* context = nullptr;  // a thread that has not used CUDA has none
    return current_context_(&context) == 0 && context != nullptr && current_device_(&device) == 0 ? device
                                                                                                  : 0;
  }

  /// A default stream means another one in each context, such as a green context or one of PyCUDA's.
  GpuContext context_of(int device, void* stream) override {
    const bool is_default = reinterpret_cast<uintptr_t>(stream) <= last_default_stream;
    GpuContext context{device};
    // Drivers that name no context for a green context's stream run the primary one's kernels on it.
    const int status =
        is_default ? current_context_(&context.handle) : stream_context_(stream, &context.handle);
    if (status != 0 || context.handle == nullptr || context.handle == primary_context(device))
      return {device};
    if (is_default && current() != device) return {device};
    if (context_id_ != nullptr) context_id_(context.handle, &context.id);
    return context;
  }

  int enter(const GpuContext& context) override {
    void* wanted = context.handle != nullptr ? context.handle : primary_context(context.device);
    // These fail only at exit, and then so does the call that follows.
    void* current = nullptr;
    current_context_(&current);
    return current != wanted && push_context_(wanted) == 0 ? 0 : -1;
  }

  void leave(int /*previous*/) noexcept override {
    void* popped = nullptr;
    pop_context_(&popped);
  }

  void* load(const std::string& image, int device) override {
    std::array<char, 2048> log{};
    std::array<int, 2> options = {jit_error_log, jit_error_log_bytes};
    std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    void* module = nullptr;
    const int status =
        functions.load_module(&module, image.c_str(), options.size(), options.data(), values.data());
    if (status == 0) return module;
    const DeviceInfo& info = devices[device];
    const std::string reason = mismatch(image, info);
    throw CallError(fmt::format("the driver could not load it on {} ({}): {}\n{}", info.name,
                                info.architecture, error_name(status),
                                reason.empty() ? log.data() : reason.c_str()));
  }

  void allow_shared_bytes(void* function, int bytes) override {
    check(set_function_attribute_(function, function_max_dynamic_shared_bytes, bytes),
          fmt::format("give a block {} bytes of shared memory", bytes));
  }

  /// TMA only moves bits, so any type of the right size will do. Rows of a box fill one swizzle.
  [[nodiscard]] bool can_start_early(const std::string& image, const std::string& name) const override {
    const size_t start = image.find(".entry " + name + "(");
    if (launch_with_attributes_ == nullptr || start == std::string::npos) return false;
    return std::string_view(image)
               .substr(start, image.find(".entry ", start + 1) - start)
               .find("griddepcontrol.wait") != std::string::npos;
  }

  int launch_early(void* function, const LaunchShape& shape, void* stream, void** values) override {
    const LaunchAttribute early;
    const LaunchConfiguration configuration = {shape, stream, &early};
    return launch_with_attributes_(&configuration, function, values, nullptr);
  }

  void encode(const TensorView& view, EncodedTensor& encoded) override {
    if (encode_tensor_ == nullptr) throw CallError("this kernel needs the NVIDIA driver of CUDA 12 or later");
    constexpr int unsigned_64_bits = 4, not_interleaved = 0, fetch_128_bytes = 2, fetch_256_bytes = 3,
                  fill_zeros = 0;
    constexpr std::array<uint32_t, TensorView::most_dimensions> every_element = {1, 1, 1, 1, 1};
    const int type = view.element_bytes == 8 ? unsigned_64_bits : view.element_bytes / 2;
    // The next box will want the other half of a row that short.
    const int promotion = view.shape[0] * view.element_bytes == 256 ? fetch_256_bytes : fetch_128_bytes;
    const int swizzle = std::bit_width(view.box[0] * view.element_bytes / 32);
    check(encode_tensor_(&encoded, type, view.rank, view.data, view.shape.data(), &view.strides[1],
                         view.box.data(), every_element.data(), not_interleaved, swizzle, promotion,
                         fill_zeros),
          "describe a tensor to TMA");
  }

  [[nodiscard]] std::string error_name(int status) const override {
    const char* name = nullptr;
    const bool known = error_name_(status, &name) == 0 && name != nullptr;
    return fmt::format("{} ({})", known ? name : "an unknown CUDA error", status);
  }

 private:
  /// Before anything else is bound, since a driver with no device may be of any age.
  int count_devices(const SharedLibrary& library) {
    library.bind(initialise_, "cuInit");
    library.bind(error_name_, "cuGetErrorName");
    library.bind(count_devices_, "cuDeviceGetCount");
    int count = 0;
    int status = initialise_(0);
    if (status == 0) status = count_devices_(&count);
    if (status != error_no_device && status != error_stub_library) check(status, "start CUDA");
    if (status == 0 && count > 0) return count;
    throw DeviceMissing(fmt::format("no CUDA device was found: the driver reports {}",
                                    status != 0 ? error_name(status) : "none"));
  }

  /// The one that the CUDA runtime, and so every framework, uses unless told otherwise.
  void* primary_context(int device) {
    void* context = primary_contexts_[device].load(std::memory_order_acquire);
    if (context == nullptr) [[unlikely]] {
      check(retain_primary_context_(&context, device), "create a context");
      primary_contexts_[device].store(context, std::memory_order_release);
    }
    return context;
  }

  /// Why PTX does not suit the device or its driver, if it does not.
  [[nodiscard]] std::string mismatch(std::string_view ptx, const DeviceInfo& info) const {
    const std::string_view version = directive(ptx, ".version"), target = directive(ptx, ".target");
    const int needed = digits_of(target), present = digits_of(info.architecture);
    const bool is_specific = target.ends_with('a');
    if (is_specific ? needed != present : needed > present) {
      return fmt::format("Code for {} runs on {} GPU. Build it for 'cuda', on this one.", target,
                         is_specific ? "no other kind of" : "no earlier");
    }
    if (digits_of(version) <= targets::cuda::newest_ptx_of(version_)) return "";
    return fmt::format(
        "PTX {} needs a driver for CUDA {}, and this one is for {}.{}. Update it, or build for 'cuda' under "
        "it.",
        version, targets::cuda::cuda_release_for(digits_of(version)), version_ / 1000, version_ % 1000 / 10);
  }

  /// A CUdevice is its own ordinal.
  [[nodiscard]] DeviceInfo describe(int device) const {
    const auto attribute = [&](DeviceAttribute which) {
      int value = 0;
      check(device_attribute_(&value, which, device), "describe a device");
      return value;
    };
    std::array<char, 256> name{};
    check(device_name_(name.data(), name.size() - 1, device), "name a device");
    return {.device = {DeviceKind::cuda, device},
            .name = name.data(),
            .architecture = fmt::format("sm_{}{}", attribute(capability_major), attribute(capability_minor)),
            .is_gpu = true,
            .processors = attribute(multiprocessor_count),
            .max_threads = attribute(max_threads_per_block),
            .max_block = {attribute(max_block_x), attribute(max_block_y), attribute(max_block_z)},
            .max_shared_bytes = attribute(max_shared_per_block_opt_in),
            .cache_bytes = attribute(l2_cache_size)};
  }

  /// Every driver since CUDA 11.2 has these names.
  void bind(const SharedLibrary& library) {
    library.bind(driver_version_, "cuDriverGetVersion");
    library.bind(device_name_, "cuDeviceGetName");
    library.bind(device_attribute_, "cuDeviceGetAttribute");
    library.bind(retain_primary_context_, "cuDevicePrimaryCtxRetain");
    library.bind(current_context_, "cuCtxGetCurrent");
    library.bind(current_device_, "cuCtxGetDevice");
    library.bind(stream_context_, "cuStreamGetCtx");
    library.bind_if_present(context_id_, "cuCtxGetId");
    library.bind(push_context_, "cuCtxPushCurrent_v2");
    library.bind(pop_context_, "cuCtxPopCurrent_v2");
    library.bind(set_function_attribute_, "cuFuncSetAttribute");
    library.bind_if_present(launch_with_attributes_, "cuLaunchKernelEx");
    library.bind_if_present(encode_tensor_, "cuTensorMapEncodeTiled");

    library.bind(functions.load_module, "cuModuleLoadDataEx");
    library.bind(functions.unload_module, "cuModuleUnload");
    library.bind(functions.get_function, "cuModuleGetFunction");
    library.bind(functions.get_function_attribute, "cuFuncGetAttribute");
    library.bind(functions.launch, "cuLaunchKernel");
    library.bind(functions.allocate, "cuMemAlloc_v2");
    library.bind(functions.free, "cuMemFree_v2");
    library.bind(functions.create_pool, "cuMemPoolCreate");
    library.bind(functions.set_pool_attribute, "cuMemPoolSetAttribute");
    library.bind(functions.allocate_async, "cuMemAllocFromPoolAsync");
    library.bind(functions.free_async, "cuMemFreeAsync");
    library.bind(functions.copy_in_async, "cuMemcpyHtoDAsync_v2");
    library.bind(functions.copy_out_async, "cuMemcpyDtoHAsync_v2");
    library.bind(functions.fill_async, "cuMemsetD8Async");
    library.bind(functions.create_stream, "cuStreamCreate");
    library.bind(functions.destroy_stream, "cuStreamDestroy_v2");
    library.bind(functions.synchronize_stream, "cuStreamSynchronize");
    library.bind(functions.is_capturing, "cuStreamIsCapturing");
    library.bind(functions.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
    library.bind(functions.create_event, "cuEventCreate");
    library.bind(functions.destroy_event, "cuEventDestroy_v2");
    library.bind(functions.record_event, "cuEventRecord");
    library.bind(functions.elapsed_milliseconds, "cuEventElapsedTime");
  }

  int (*initialise_)(unsigned flags) = nullptr;
  int (*error_name_)(int status, const char** name) = nullptr;
  int (*driver_version_)(int* version) = nullptr;
  int (*count_devices_)(int* count) = nullptr;
  int (*device_name_)(char* name, int length, int device) = nullptr;
  int (*device_attribute_)(int* value, int attribute, int device) = nullptr;
  int (*retain_primary_context_)(void** context, int device) = nullptr;
  int (*current_context_)(void** context) = nullptr;
  int (*current_device_)(int* device) = nullptr;
  int (*stream_context_)(void* stream, void** context) = nullptr;
  int (*context_id_)(void* context, uint64_t* id) = nullptr;
  int (*push_context_)(void* context) = nullptr;
  int (*pop_context_)(void** context) = nullptr;
  int (*set_function_attribute_)(void* function, int attribute, int value) = nullptr;
  int (*launch_with_attributes_)(const LaunchConfiguration* configuration, void* function, void** values,
                                 void** extra) = nullptr;
  int (*encode_tensor_)(void* map, int type, unsigned rank, void* data, const uint64_t* shape,
                        const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                        int swizzle, int promotion, int fill) = nullptr;

  int version_ = 0;
  std::vector<std::atomic<void*>> primary_contexts_;
};

}  // namespace

std::unique_ptr<Platform> open_cuda() { return std::make_unique<Cuda>(); }

}  // namespace lanewise::runtime
