#include "targets/runtime/gpu_platform.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "ir/support/wide_block.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {
namespace {

// The same numbers in cuda.h and hip_runtime_api.h.
constexpr int capture_mode_relaxed = 2;
constexpr int pool_release_threshold = 4;
constexpr int attribute_local_bytes = 3, attribute_registers = 4;

constexpr size_t most_retired_modules = 256;

/// Makes a device current for a scope.
class OnDevice {
 public:
  OnDevice(GpuPlatform& platform, int device) : platform_(platform), previous_(platform.enter(device)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_ >= 0) platform_.leave(previous_);
  }

 private:
  GpuPlatform& platform_;
  int previous_;
};

/// Also permits the calls that a graph capture would otherwise reject, and be ruined by.
class OutsideCapture : OnDevice {
 public:
  OutsideCapture(GpuPlatform& platform, int device) : OnDevice(platform, device), api_(platform.functions) {
    api_.exchange_capture_mode(&mode_);
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const GpuFunctions& api_;
  int mode_ = capture_mode_relaxed;
};

class GpuModule : public Module {
 public:
  GpuModule(GpuPlatform& platform, int device, const Variant& variant, std::shared_ptr<void> handle)
      : platform_(platform), device_(device), variant_(variant), handle_(std::move(handle)) {
    for (size_t n = 0; n < variant.launches.size(); ++n) {
      const std::string& name = variant.launches[n].name;
      void*& function = functions_.emplace_back();
      platform.check(platform.functions.get_function(&function, handle_.get(), name.c_str()),
                     fmt::format("find '{}'", name));
      const int64_t bytes = variant.compiled.launches[n].dynamic_shared_bytes;
      if (bytes > 0) platform.allow_shared_bytes(function, static_cast<int>(bytes));
    }
  }

  void launch(size_t launch, const Grid& grid, void** values, void* stream) const override {
    const std::array<int, 3>& block = variant_.launches[launch].block;
    const int parts = ir::wide_block::parts_of(block[0]);
    // Too many parts must reach the driver as a count that it refuses, and not wrap round.
    const int64_t along_x = std::min<int64_t>(grid[0] * parts, UINT32_MAX);
    const OnDevice scope(platform_, device_);
    const int status = platform_.functions.launch(
        functions_[launch], along_x, grid[1], grid[2], block[0] / parts, block[1], block[2],
        variant_.compiled.launches[launch].dynamic_shared_bytes, stream, values, nullptr);
    if (status != 0) platform_.fail(status, fmt::format("launch '{}'", variant_.launches[launch].name));
  }

  void encode(const TensorView& view, EncodedTensor& encoded) const override {
    const OnDevice scope(platform_, device_);
    platform_.encode(view, encoded);
  }

  void describe(size_t launch, LaunchResources& resources) const override {
    const OutsideCapture scope(platform_, device_);
    const auto attribute = [&](int which) {
      int value = 0;
      platform_.check(platform_.functions.get_function_attribute(&value, which, functions_[launch]),
                      "inspect a kernel");
      return value;
    };
    resources.registers = attribute(attribute_registers);
    resources.spill_bytes = attribute(attribute_local_bytes);
  }

 private:
  GpuPlatform& platform_;
  int device_;
  const Variant& variant_;
  std::shared_ptr<void> handle_;
  std::vector<void*> functions_;
};

class GpuDriver : public Driver {
 public:
  GpuDriver(GpuPlatform& platform, int device)
      : platform_(platform), api_(platform.functions), device_(device) {}

  std::unique_ptr<Module> load(const Variant& variant, void* stream) override {
    const OutsideCapture scope(platform_, device_);
    unload_retired(stream);
    // A kernel may die while its work is queued or being captured, so its module is only retired.
    std::shared_ptr<void> handle(platform_.load(variant.compiled.image, device_), [this](void* module) {
      const std::lock_guard lock(mutex_);
      retired_.push_back(module);
    });
    return std::make_unique<GpuModule>(platform_, device_, variant, std::move(handle));
  }

  std::shared_ptr<void> allocate(int64_t bytes) override { return owned(allocate_now(bytes), api_.free); }

  void* acquire(int64_t bytes, void* stream) override {
    std::call_once(pool_tried_, [&] { create_pool(); });
    if (pool_ == nullptr) return allocate_now(bytes);
    const OnDevice scope(platform_, device_);
    void* memory = nullptr;
    const int status = api_.allocate_async(&memory, bytes, pool_, stream);
    if (status != 0) platform_.fail(status, fmt::format("allocate {} bytes of workspace", bytes));
    return memory;
  }

  void release(void* memory, void* stream) noexcept override {
    const OnDevice scope(platform_, device_);
    if (pool_ != nullptr) {
      api_.free_async(memory, stream);
    } else {
      api_.synchronize_stream(stream);
      api_.free(memory);
    }
  }

  void copy_in(void* memory, const void* host, int64_t bytes, void* stream) override {
    const OnDevice scope(platform_, device_);
    refuse_capture(stream);
    platform_.check(api_.copy_in_async(memory, host, bytes, stream), "copy an array to the device");
    synchronize(stream);
  }

  void copy_out(void* host, void* memory, int64_t bytes, void* stream) override {
    const OnDevice scope(platform_, device_);
    refuse_capture(stream);
    platform_.check(api_.copy_out_async(host, memory, bytes, stream), "copy an array to the host");
    synchronize(stream);
  }

  void clear(void* memory, int64_t bytes, void* stream) override {
    const OnDevice scope(platform_, device_);
    platform_.check(api_.fill_async(memory, 0, bytes, stream), "clear memory");
  }

  std::shared_ptr<void> create_stream() override {
    const OutsideCapture scope(platform_, device_);
    void* stream = nullptr;
    platform_.check(api_.create_stream(&stream, 0), "create a stream");
    return owned(stream, api_.destroy_stream);
  }

  void synchronize(void* stream) override {
    const OnDevice scope(platform_, device_);
    platform_.check(api_.synchronize_stream(stream), "finish the stream's work");
  }

  std::shared_ptr<void> record(void* stream) override {
    const OnDevice scope(platform_, device_);
    void* handle = nullptr;
    platform_.check(api_.create_event(&handle, 0), "create an event");
    std::shared_ptr<void> event = owned(handle, api_.destroy_event);
    platform_.check(api_.record_event(handle, stream), "record an event");
    return event;
  }

  double seconds_between(void* start, void* end) override {
    const OnDevice scope(platform_, device_);
    float milliseconds = 0;
    platform_.check(api_.elapsed_milliseconds(&milliseconds, start, end), "read a timer");
    return milliseconds * 1e-3;
  }

 private:
  std::shared_ptr<void> owned(void* handle, int (*destroy)(void*)) {
    return {handle, [this, destroy](void* dying) {
              const OutsideCapture scope(platform_, device_);
              destroy(dying);
            }};
  }

  void* allocate_now(int64_t bytes) {
    const OutsideCapture scope(platform_, device_);
    void* memory = nullptr;
    platform_.check(api_.allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return memory;
  }

  /// The device's own pool gives its memory back at every wait. Some virtual GPUs have no pools at all.
  void create_pool() {
    const OutsideCapture scope(platform_, device_);
    const PoolProperties properties{.device = device_};
    uint64_t threshold = kept_workspace_bytes;
    void* pool = nullptr;
    if (api_.create_pool(&pool, &properties) != 0) return;
    api_.set_pool_attribute(pool, pool_release_threshold, &threshold);
    pool_ = pool;
  }

  bool is_capturing(void* stream) const {
    int status = 0;
    return api_.is_capturing(stream, &status) != 0 || status != 0;
  }

  void refuse_capture(void* stream) const {
    int status = 0;
    platform_.check(api_.is_capturing(stream, &status), "use the stream");
    if (status != 0)
      throw CallError("host arrays cannot be copied while a graph is captured; pass device arrays");
  }

  void unload_retired(void* stream) {
    const std::lock_guard lock(mutex_);
    if (retired_.size() < most_retired_modules || is_capturing(stream) || is_capturing(nullptr)) return;
    if (api_.synchronize_device() != 0) return;
    for (void* module : retired_) api_.unload_module(module);
    retired_.clear();
  }

  GpuPlatform& platform_;
  const GpuFunctions& api_;
  int device_;
  std::once_flag pool_tried_;
  void* pool_ = nullptr;
  std::mutex mutex_;
  std::vector<void*> retired_;
};

}  // namespace

void GpuPlatform::fail(int status, std::string_view action) const {
  throw CallError(fmt::format("the driver could not {}: {}", action, error_name(status)));
}

void GpuPlatform::create_drivers() {
  for (const DeviceInfo& info : devices)
    drivers_.push_back(std::make_unique<GpuDriver>(*this, info.device.index));
}

}  // namespace lanewise::runtime
