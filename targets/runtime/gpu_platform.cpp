#include "targets/runtime/gpu_platform.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "ir/support/wide_block.h"
#include "targets/runtime/parameters.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {
namespace {

// The same numbers in cuda.h and hip_runtime_api.h.
constexpr int out_of_memory = 2;
constexpr int capture_mode_relaxed = 2;
constexpr int pool_release_threshold = 4;
constexpr int attribute_local_bytes = 3, attribute_registers = 4;

constexpr size_t most_retired_modules = 256;

/// Makes a context current for a scope.
class InContext {
 public:
  InContext(GpuPlatform& platform, const GpuContext& context)
      : platform_(platform), previous_(platform.enter(context)) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (previous_ >= 0) platform_.leave(previous_);
  }

 private:
  GpuPlatform& platform_;
  int previous_;
};

/// Also permits the calls that a graph capture on any stream would otherwise reject, and be ruined by.
class OutsideCapture : InContext {
 public:
  OutsideCapture(GpuPlatform& platform, const GpuContext& context)
      : InContext(platform, context), api_(platform.functions) {
    api_.exchange_capture_mode(&mode_);
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const GpuFunctions& api_;
  int mode_ = capture_mode_relaxed;
};

/// A stream that the driver cannot tell about counts as captured.
bool is_capturing(const GpuPlatform& platform, void* stream) {
  int status = 0;
  return !platform.succeeded(platform.functions.is_capturing(stream, &status)) || status != 0;
}

/// The driver's own module.
struct LoadedImage {
  void* handle = nullptr;
  std::atomic<bool> is_in_a_graph = false;
};

class GpuModule : public Module {
 public:
  GpuModule(GpuPlatform& platform, const GpuContext& context, const Variant& variant,
            std::shared_ptr<LoadedImage> image)
      : platform_(platform), context_(context), variant_(variant), image_(std::move(image)) {
    for (size_t n = 0; n < variant.launches.size(); ++n) {
      const std::string& name = variant.launches[n].name;
      void*& function = functions_.emplace_back();
      platform.check(platform.functions.get_function(&function, image_->handle, name.c_str()),
                     fmt::format("find '{}'", name));
      const int64_t bytes = variant.compiled.launches[n].dynamic_shared_bytes;
      if (bytes > 0) platform.allow_shared_bytes(function, static_cast<int>(bytes));
      starts_early_.push_back(platform.can_start_early(variant.compiled.image, name));
    }
  }

  void launch(size_t launch, const Grid& grid, void** values, void* stream) const override {
    const std::array<int, 3>& block = variant_.launches[launch].block;
    const int cluster = ir::wide_block::blocks_for(block[0]);
    // Too many blocks must reach the driver as a count that it refuses, and not wrap round.
    const int64_t along_x = std::min<int64_t>(grid[0] * cluster, UINT32_MAX);
    const InContext scope(platform_, context_);
    const bool is_captured = stream != nullptr && is_capturing(platform_, stream);
    if (is_captured) image_->is_in_a_graph = true;
    const auto count = [](int64_t value) { return static_cast<unsigned>(value); };
    const LaunchShape shape = {{count(along_x), count(grid[1]), count(grid[2])},
                               {count(block[0] / cluster), count(block[1]), count(block[2])},
                               count(variant_.compiled.launches[launch].dynamic_shared_bytes)};
    // Only the newer drivers can capture an early start.
    const int status =
        starts_early_[launch] && !is_captured
            ? platform_.launch_early(functions_[launch], shape, stream, values)
            : platform_.functions.launch(functions_[launch], shape.grid[0], shape.grid[1], shape.grid[2],
                                         shape.block[0], shape.block[1], shape.block[2], shape.shared_bytes,
                                         stream, values, nullptr);
    if (status != 0) platform_.fail(status, fmt::format("launch '{}'", variant_.launches[launch].name));
  }

  void encode(const TensorView& view, EncodedTensor& encoded) const override {
    const InContext scope(platform_, context_);
    platform_.encode(view, encoded);
  }

  void describe(size_t launch, LaunchResources& resources) const override {
    const OutsideCapture scope(platform_, context_);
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
  GpuContext context_;
  const Variant& variant_;
  std::shared_ptr<LoadedImage> image_;
  std::vector<void*> functions_;
  std::vector<bool> starts_early_;
};

class GpuDriver : public Driver {
 public:
  GpuDriver(GpuPlatform& platform, const GpuContext& context)
      : platform_(platform), api_(platform.functions), context_(context) {}

  std::unique_ptr<Module> load(const Variant& variant, void* stream) override {
    check_limits(variant);
    const OutsideCapture scope(platform_, context_);
    unload_retired(stream);
    const std::shared_ptr<LoadedImage> image(
        new LoadedImage{platform_.load(variant.compiled.image, context_.device)},
        [this](LoadedImage* dying) { retire(std::unique_ptr<LoadedImage>(dying)); });
    return std::make_unique<GpuModule>(platform_, context_, variant, image);
  }

  std::shared_ptr<void> allocate(int64_t bytes) override { return owned(allocate_now(bytes), api_.free); }

  void require_workspace(void* stream) override {
    if (platform_.captures_pools && pool() != nullptr) return;
    const InContext scope(platform_, context_);
    refuse_capture(stream, "this driver cannot allocate a kernel's workspace",
                   "that takes HIP 5.5 or later, and a device with memory pools");
  }

  void* acquire(int64_t bytes, void* stream) override {
    if (pool() == nullptr) return allocate_now(bytes);
    const OutsideCapture scope(platform_, context_);
    void* memory = nullptr;
    const int status = api_.allocate_async(&memory, bytes, pool(), stream);
    // Older HIP reports success when it has no memory to give.
    if (status != 0 || memory == nullptr)
      platform_.fail(status != 0 ? status : out_of_memory,
                     fmt::format("allocate {} bytes of workspace", bytes));
    return memory;
  }

  void release(void* memory, void* stream) noexcept override {
    const OutsideCapture scope(platform_, context_);
    if (pool() != nullptr) {
      platform_.succeeded(api_.free_async(memory, stream));
    } else {
      platform_.succeeded(api_.synchronize_stream(stream));
      platform_.succeeded(api_.free(memory));
    }
  }

  void copy_in(void* memory, const void* host, int64_t bytes, void* stream) override {
    copy(stream, "copy an array to the device",
         [&] { return api_.copy_in_async(memory, host, bytes, stream); });
  }

  void copy_out(void* host, void* memory, int64_t bytes, void* stream) override {
    copy(stream, "copy an array to the host",
         [&] { return api_.copy_out_async(host, memory, bytes, stream); });
  }

  void clear(void* memory, int64_t bytes, void* stream) override {
    const InContext scope(platform_, context_);
    platform_.check(api_.fill_async(memory, 0, bytes, stream), "clear memory");
  }

  std::shared_ptr<void> create_stream() override {
    const OutsideCapture scope(platform_, context_);
    void* stream = nullptr;
    platform_.check(api_.create_stream(&stream, 0), "create a stream");
    return owned(stream, api_.destroy_stream);
  }

  void synchronize(void* stream) override {
    const OutsideCapture scope(platform_, context_);
    refuse_capture(stream, "a stream cannot be waited for", "end the capture first");
    platform_.check(api_.synchronize_stream(stream), "finish the stream's work");
  }

  std::shared_ptr<void> record(void* stream) override {
    const OutsideCapture scope(platform_, context_);
    void* handle = nullptr;
    platform_.check(api_.create_event(&handle, 0), "create an event");
    std::shared_ptr<void> event = owned(handle, api_.destroy_event);
    platform_.check(api_.record_event(handle, stream), "record an event");
    return event;
  }

  double seconds_between(void* start, void* end) override {
    const OutsideCapture scope(platform_, context_);
    float milliseconds = 0;
    platform_.check(api_.elapsed_milliseconds(&milliseconds, start, end), "read a timer");
    return milliseconds * 1e-3;
  }

 private:
  void* pool() { return platform_.pool_of(context_.device); }

  /// The object may outlive the context that it was made in, as an array does a green context.
  std::shared_ptr<void> owned(void* handle, int (*destroy)(void*)) {
    return {handle, [this, destroy](void* dying) {
              const OutsideCapture scope(platform_, {context_.device});
              platform_.succeeded(destroy(dying));
            }};
  }

  void* allocate_now(int64_t bytes) {
    const OutsideCapture scope(platform_, context_);
    void* memory = nullptr;
    platform_.check(api_.allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return memory;
  }

  template <class Start>
  void copy(void* stream, std::string_view action, const Start& start) {
    const OutsideCapture scope(platform_, context_);
    refuse_capture(stream, "host arrays cannot be copied", "pass device arrays");
    platform_.check(start(), action);
    synchronize(stream);
  }

  void refuse_capture(void* stream, std::string_view what, std::string_view advice) const {
    int status = 0;
    platform_.check(api_.is_capturing(stream, &status), "use the stream");
    if (status != 0) throw CallError(fmt::format("{} while a graph is captured; {}", what, advice));
  }

  /// A kernel may have been built for another GPU, or under another driver.
  void check_limits(const Variant& variant) const {
    const DeviceInfo& info = platform_.devices[context_.device];
    if (const auto excess = excess_parameters(variant, platform_.limits(context_.device).max_parameter_bytes,
                                              "the driver of " + info.name))
      throw CallError(*excess);
    for (size_t n = 0; n < variant.launches.size(); ++n) {
      const int64_t bytes = variant.compiled.launches[n].dynamic_shared_bytes;
      if (bytes <= info.max_shared_bytes) continue;
      throw CallError(fmt::format(
          "a block of launch '{}' needs {} bytes of shared memory, but {} allows {}; build it for '{}:{}'",
          variant.launches[n].name, bytes, info.name, info.max_shared_bytes, name_of(info.device.kind),
          info.architecture));
    }
  }

  /// A kernel may die while its work is queued, so its module is unloaded later. Nothing tells when a graph
  /// dies, so the module of one stays.
  void retire(std::unique_ptr<LoadedImage> image) {
    const std::lock_guard lock(mutex_);
    if (!image->is_in_a_graph) retired_.push_back(image->handle);
  }

  void unload_retired(void* stream) {
    const std::lock_guard lock(mutex_);
    if (retired_.size() < most_retired_modules || is_capturing(platform_, stream) || !wait_for_queued_work())
      return;
    for (void* module : retired_) platform_.succeeded(api_.unload_module(module));
    retired_.clear();
  }

  /// Synchronising the device would ruin any capture on it, and no call tells whether there is one. Freeing
  /// memory waits for the same work, and is permitted beside a capture.
  bool wait_for_queued_work() {
    void* memory = nullptr;
    return platform_.succeeded(api_.allocate(&memory, 1)) && platform_.succeeded(api_.free(memory));
  }

  GpuPlatform& platform_;
  const GpuFunctions& api_;
  GpuContext context_;
  std::mutex mutex_;
  std::vector<void*> retired_;
};

}  // namespace

Driver& GpuPlatform::driver(int index, void* stream) {
  const GpuContext context = context_of(index, stream);
  if (context.handle == nullptr) [[likely]]
    return *per_device_[index].primary;
  const std::lock_guard lock(mutex_);
  if (const auto found = others_.find(context); found != others_.end()) return *found->second;
  const InContext scope(*this, context);
  if (const int device = current(); device != index) {
    throw CallError(fmt::format("expected a stream of {}, got one of {}", devices[index].device.str(),
                                devices[device].device.str()));
  }
  return *(others_[context] = std::make_unique<GpuDriver>(*this, context));
}

void GpuPlatform::fail(int status, std::string_view action) const {
  forget_error();
  throw CallError(fmt::format("the driver could not {}: {}", action, error_name(status)));
}

/// The device's own pool gives its memory back at every wait. Some virtual GPUs have no pools at all.
void* GpuPlatform::pool_of(int device) {
  PerDevice& own = per_device_[device];
  std::call_once(own.pool_tried, [&] {
    const OutsideCapture scope(*this, {device});
    const PoolProperties properties{.device = device};
    uint64_t threshold = kept_workspace_bytes;
    void* pool = nullptr;
    if (!succeeded(functions.create_pool(&pool, &properties))) return;
    succeeded(functions.set_pool_attribute(pool, pool_release_threshold, &threshold));
    own.pool = pool;
  });
  return own.pool;
}

void GpuPlatform::create_drivers() {
  per_device_ = std::vector<PerDevice>(devices.size());
  for (int n = 0; n < std::ssize(devices); ++n)
    per_device_[n].primary = std::make_unique<GpuDriver>(*this, GpuContext{n});
}

}  // namespace lanewise::runtime
