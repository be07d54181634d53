#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "targets/opencl/driver/api.h"
#include "targets/opencl/driver/limits.h"
#include "targets/opencl/driver/wait.h"
#include "targets/rocm/driver/infinity_cache.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/parameters.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {
namespace opencl {
namespace {

constexpr size_t kept_workspace_buffers = 64;

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Calls one of the clCreate... functions, whose last argument receives the status.
template <class Function, class... Passed>
auto create(std::string_view action, Function function, Passed... arguments) {
  cl_int status = CL_SUCCESS;
  auto handle = function(arguments..., &status);
  check(status, action);
  return handle;
}

cl_command_queue create_queue(cl_context context, cl_device_id device) {
  return create("create a queue", api().clCreateCommandQueue, context, device, CL_QUEUE_PROFILING_ENABLE);
}

bool is_pocl(cl_device_id device) {
  const auto platform = query<cl_platform_id>(api().clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  return query_text(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME) == "Portable Computing Language";
}

std::string build_options(cl_device_id device, std::string_view source) {
  const auto get = api().clGetDeviceInfo;
  std::string options = "-cl-std=CL1.2 -w";
  // Without the option, division and sqrt may be a few ulp off.
  const auto floats = query<cl_device_fp_config>(get, device, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  if (is_nvidia(device)) {
    constexpr cl_device_info compute_capability_major = 0x4000;
    options += fmt::format(" -DLW_NVIDIA_MAJOR={}", query<cl_uint>(get, device, compute_capability_major));
  }
  // When it optimises, PoCL 3.1 miscompiles some barriers in loops that may have no trips. When it does
  // not, it can take exponential time, so only barriers that are indented below a kernel's body count.
  if (is_pocl(device) && source.find("    barrier(") != std::string_view::npos) options += " -cl-opt-disable";
  return options;
}

class Program : public Module {
 public:
  Program(const Variant& variant, cl_context context, cl_device_id device, cl_command_queue default_queue)
      : variant_(variant), default_queue_(default_queue) {
    if (const auto excess = excess_parameters(variant, limits_of(device).max_parameter_bytes,
                                              query_text(api().clGetDeviceInfo, device, CL_DEVICE_NAME)))
      throw CallError(*excess);
    const char* source = variant.compiled.image.c_str();
    program_ = {create("read a program", api().clCreateProgramWithSource, context, 1, &source, nullptr),
                api().clReleaseProgram};
    const std::string options = build_options(device, source);
    if (api().clBuildProgram(program_.get(), 1, &device, options.c_str(), nullptr, nullptr) != CL_SUCCESS) {
      throw BuildError(fmt::format(
          "{} could not compile the kernel:\n{}", query_text(api().clGetDeviceInfo, device, CL_DEVICE_NAME),
          query_text(api().clGetProgramBuildInfo, program_.get(), device, CL_PROGRAM_BUILD_LOG)));
    }
    for (const Launch& launch : variant.launches) {
      kernels_.emplace_back(
          create("find a kernel", api().clCreateKernel, program_.get(), launch.name.c_str()),
          api().clReleaseKernel);
      check_kernel(kernels_.back().get(), launch, device);
    }
  }

  void launch(size_t index, const Grid& grid, void** values, void* stream) const override {
    const Launch& launch = variant_.launches[index];
    std::array<size_t, 3> local{}, global{};
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      local[axis] = launch.block[axis];
      global[axis] = local[axis] * grid[axis];
    }
    cl_kernel kernel = kernels_[index].get();
    cl_command_queue queue = stream != nullptr ? static_cast<cl_command_queue>(stream) : default_queue_;
    const size_t buffers = launch.buffers.size();
    const std::lock_guard lock(mutex_);  // the arguments are part of the kernel object
    for (size_t n = 0; n < buffers + launch.parameters.size(); ++n) {
      const size_t bytes = n < buffers ? sizeof(cl_mem) : launch.parameters[n - buffers].bytes;
      check(api().clSetKernelArg(kernel, n, bytes, values[n]), "pass an argument");
    }
    const cl_int status = api().clEnqueueNDRangeKernel(queue, kernel, 3, nullptr, global.data(), local.data(),
                                                       0, nullptr, nullptr);
    if (status != CL_SUCCESS) check(status, fmt::format("launch '{}'", launch.name));
    check(api().clFlush(queue), "start the queue's work");
  }

 private:
  const Variant& variant_;
  cl_command_queue default_queue_;
  Owned<cl_program> program_;
  std::vector<Owned<cl_kernel>> kernels_;
  mutable std::mutex mutex_;
};

/// For a user's context it has no default queue and holds nothing, so the user can still release the context.
class Context : public Driver {
 public:
  Context(cl_context context, cl_device_id device, cl_command_queue default_queue)
      : context_(context), device_(device), default_queue_(default_queue) {}

  std::unique_ptr<Module> load(const Variant& variant, void* /*stream*/) override {
    return std::make_unique<Program>(variant, context_, device_, default_queue_);
  }

  [[nodiscard]] Place locate(const ArrayView& array) const override {
    auto* buffer = static_cast<cl_mem>(array.data);
    const auto get = api().clGetMemObjectInfo;
    if (query<cl_context>(get, buffer, CL_MEM_CONTEXT) != context_) return {.is_foreign = true};
    const auto flags = query<cl_mem_flags>(get, buffer, CL_MEM_FLAGS);
    Place place{.address = array.byte_offset,
                .capacity = static_cast<int64_t>(query<size_t>(get, buffer, CL_MEM_SIZE)),
                .needs_offset = array.byte_offset != 0,
                .read_only = (flags & CL_MEM_READ_ONLY) != 0,
                .write_only = (flags & CL_MEM_WRITE_ONLY) != 0};
    if (void* host = query<void*>(get, buffer, CL_MEM_HOST_PTR)) {
      place.address += reinterpret_cast<intptr_t>(host);  // it may be misaligned, or back other buffers too
    } else {
      auto* parent = query<cl_mem>(get, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
      place.allocation = parent != nullptr ? parent : buffer;
      place.address += static_cast<int64_t>(query<size_t>(get, buffer, CL_MEM_OFFSET));
    }
    return place;
  }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    return Owned<cl_mem>(create_buffer(bytes), api().clReleaseMemObject);
  }

  void* acquire(int64_t bytes, void* stream) override {
    if (queue(stream) == default_queue_) {
      const std::lock_guard lock(mutex_);
      if (const auto kept = kept_.extract(bytes)) {
        kept_bytes_ -= kept.key();
        return kept.mapped();
      }
    }
    return create_buffer(bytes);
  }

  /// OpenCL frees a buffer only after the work that uses it. Later work on the same queue may reuse it at
  /// once.
  void release(void* memory, void* stream) noexcept override {
    auto* buffer = static_cast<cl_mem>(memory);
    size_t bytes = 0;
    api().clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, nullptr);
    if (queue(stream) != default_queue_ || bytes > kept_workspace_bytes) {
      api().clReleaseMemObject(buffer);
      return;
    }
    const std::lock_guard lock(mutex_);
    if (kept_bytes_ + bytes > kept_workspace_bytes || kept_.size() == kept_workspace_buffers) {
      for (const auto& [size, old] : kept_) api().clReleaseMemObject(old);
      kept_.clear();
      kept_bytes_ = 0;
    }
    kept_.emplace(bytes, buffer);
    kept_bytes_ += bytes;
  }

  void copy_in(void* memory, const void* host, int64_t bytes, void* stream) override {
    wait_interruptibly(queue(stream));
    check(api().clEnqueueWriteBuffer(queue(stream), static_cast<cl_mem>(memory), CL_TRUE, 0, bytes, host, 0,
                                     nullptr, nullptr),
          "copy an array to the device");
    synchronize(stream);  // a blocking write promises only that `host` may be reused
  }
  void copy_out(void* host, void* memory, int64_t bytes, void* stream) override {
    wait_interruptibly(queue(stream));
    check(api().clEnqueueReadBuffer(queue(stream), static_cast<cl_mem>(memory), CL_TRUE, 0, bytes, host, 0,
                                    nullptr, nullptr),
          "copy an array to the host");
  }
  void clear(void* memory, int64_t bytes, void* stream) override { fill(memory, bytes, stream, nullptr); }

  std::shared_ptr<void> create_stream() override {
    return Owned<cl_command_queue>(create_queue(context_, device_), api().clReleaseCommandQueue);
  }
  void* default_stream() override { return default_queue_; }
  void synchronize(void* stream) override {
    wait_interruptibly(queue(stream));
    check(api().clFinish(queue(stream)), "finish the queue's work");
  }

  /// Not every driver times a marker, but all of them time a small fill.
  std::shared_ptr<void> record(void* stream) override {
    const std::shared_ptr<void> target = stamp_target();
    cl_event event = nullptr;
    fill(target.get(), sizeof(cl_uint), stream, &event);
    return Owned<cl_event>(event, [target](cl_event done) { api().clReleaseEvent(done); });
  }

  double seconds_between(void* start, void* end) override {
    const auto nanoseconds = [](void* event, cl_profiling_info which) {
      return query<cl_ulong>(api().clGetEventProfilingInfo, static_cast<cl_event>(event), which);
    };
    const auto elapsed = static_cast<int64_t>(nanoseconds(end, CL_PROFILING_COMMAND_START) -
                                              nanoseconds(start, CL_PROFILING_COMMAND_END));
    return static_cast<double>(std::max<int64_t>(elapsed, 0)) * 1e-9;
  }

 private:
  cl_command_queue queue(void* stream) const {
    return stream != nullptr ? static_cast<cl_command_queue>(stream) : default_queue_;
  }

  [[nodiscard]] cl_mem create_buffer(int64_t bytes) const {
    // Some drivers grant any size, and fail only when the buffer is used.
    const auto capacity = query<cl_ulong>(api().clGetDeviceInfo, device_, CL_DEVICE_GLOBAL_MEM_SIZE);
    if (std::cmp_greater(bytes, capacity))
      throw CallError(fmt::format("cannot allocate {} bytes on a device that has {}", bytes, capacity));
    return create(fmt::format("allocate {} bytes", bytes), api().clCreateBuffer, context_, CL_MEM_READ_WRITE,
                  bytes, nullptr);
  }

  /// One buffer for all the events alive, so that no allocation falls between two of them.
  std::shared_ptr<void> stamp_target() {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void> target = stamp_target_.lock();
    if (!target) stamp_target_ = target = allocate(sizeof(cl_uint));
    return target;
  }

  void fill(void* memory, int64_t bytes, void* stream, cl_event* event) const {
    const cl_uint zero = 0;
    check(api().clEnqueueFillBuffer(queue(stream), static_cast<cl_mem>(memory), &zero, sizeof zero, 0,
                                    bytes / sizeof zero * sizeof zero, 0, nullptr, event),
          "clear memory");
  }

  cl_context context_;
  cl_device_id device_;
  cl_command_queue default_queue_;
  std::mutex mutex_;
  std::multimap<size_t, cl_mem> kept_;  // workspace that only the default queue has used
  size_t kept_bytes_ = 0;
  std::weak_ptr<void> stamp_target_;
};

/// What clGetPlatformIDs or clGetDeviceIDs lists. Both fail where there is nothing.
template <class Handle, class Function, class... Keys>
std::vector<Handle> list(Function function, Keys... keys) {
  cl_uint count = 0;
  if (function(keys..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Handle> handles(count);
  check(function(keys..., count, handles.data(), nullptr), "list its devices");
  return handles;
}

DeviceInfo describe(cl_platform_id platform, cl_device_id device, int index) {
  const auto get = api().clGetDeviceInfo;
  std::vector<size_t> block(query<cl_uint>(get, device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  check(get(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, block.size() * sizeof(size_t), block.data(), nullptr),
        "describe a device");
  block.resize(3, 1);
  const std::string name = query_text(get, device, CL_DEVICE_NAME);  // on AMD, the architecture
  const auto cache_bytes =
      static_cast<int64_t>(query<cl_ulong>(get, device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE));
  return {.device = {DeviceKind::opencl, index},
          .name = name,
          .platform = query_text(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME),
          .vendor = query_text(get, device, CL_DEVICE_VENDOR),
          .is_gpu = (query<cl_device_type>(get, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0,
          .has_f64 = has_extension(device, "cl_khr_fp64"),
          .processors = static_cast<int>(query<cl_uint>(get, device, CL_DEVICE_MAX_COMPUTE_UNITS)),
          .max_threads = static_cast<int>(query<size_t>(get, device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
          .max_block = {block.begin(), block.end()},
          .max_shared_bytes = static_cast<int64_t>(query<cl_ulong>(get, device, CL_DEVICE_LOCAL_MEM_SIZE)),
          .cache_bytes = std::max(cache_bytes, infinity_cache_bytes(name))};
}

/// Threads that start while it lives get large stacks. PoCL starts its own as it lists its devices, and keeps
/// on their stacks every temporary of every work-item of a group.
class LargeThreadStacks {
 public:
  LargeThreadStacks() {
    pthread_getattr_default_np(&attributes_);
    pthread_attr_getstacksize(&attributes_, &usual_);
    set(std::max<size_t>(usual_, 256 << 20));
  }
  ~LargeThreadStacks() {
    set(usual_);
    pthread_attr_destroy(&attributes_);
  }
  LargeThreadStacks(const LargeThreadStacks&) = delete;
  LargeThreadStacks& operator=(const LargeThreadStacks&) = delete;

 private:
  void set(size_t bytes) {
    pthread_attr_setstacksize(&attributes_, bytes);
    pthread_setattr_default_np(&attributes_);
  }

  pthread_attr_t attributes_{};
  size_t usual_ = 0;
};

class AllPlatforms : public Platform {
 public:
  AllPlatforms() {
    const LargeThreadStacks for_pocl;
    for (cl_platform_id platform : list<cl_platform_id>(api().clGetPlatformIDs)) {
      for (cl_device_id device : list<cl_device_id>(api().clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
        devices.push_back(describe(platform, device, static_cast<int>(devices.size())));
        own_.push_back({.platform = platform, .device = device, .limits = limits_of(device)});
      }
    }
    if (devices.empty()) {
      throw DeviceMissing(
          "no OpenCL device was found: install your GPU's OpenCL driver, or PoCL to run on the CPU");
    }
  }

  /// A GPU that cannot be used comes before any CPU, so that its obstacle is heard of.
  int current() override {
    const auto rank = [&](const DeviceInfo& info) {
      return std::pair(!info.is_gpu, !own_[info.device.index].limits.obstacle.empty());
    };
    return std::ranges::min_element(devices, {}, rank)->device.index;
  }

  [[nodiscard]] DriverLimits limits(int index) const override { return own_[index].limits; }

  /// A queue decides the context and the device, whatever `index` says.
  Driver& driver(int index, void* stream) override {
    const std::lock_guard lock(mutex_);
    if (stream == nullptr) return own_context(own_[index]);
    auto* queue = static_cast<cl_command_queue>(stream);
    const auto get = api().clGetCommandQueueInfo;
    if ((query<cl_command_queue_properties>(get, queue, CL_QUEUE_PROPERTIES) &
         CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      throw CallError("expected an in-order OpenCL queue, got an out-of-order one");
    }
    return context_for(query<cl_context>(get, queue, CL_QUEUE_CONTEXT),
                       query<cl_device_id>(get, queue, CL_QUEUE_DEVICE), nullptr);
  }

 private:
  struct Own {
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    DriverLimits limits;
    Context* context = nullptr;  // created on first use
  };

  Context& context_for(cl_context context, cl_device_id device, cl_command_queue default_queue) {
    const auto found = contexts_.find({context, device});
    if (found != contexts_.end() && default_queue == nullptr) return *found->second;
    if (const std::string obstacle = limits_of(device).obstacle; !obstacle.empty()) throw CallError(obstacle);
    // Our own context may have the address of one that a user has released.
    return *(contexts_[{context, device}] = &all_contexts_.emplace_back(context, device, default_queue));
  }

  Context& own_context(Own& own) {
    if (own.context != nullptr) return *own.context;
    if (!own.limits.obstacle.empty()) throw CallError(own.limits.obstacle);
    const std::array<cl_context_properties, 3> properties = {
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(own.platform), 0};
    cl_context context = create("create a context", api().clCreateContext, properties.data(), 1, &own.device,
                                nullptr, nullptr);
    own.context = &context_for(context, own.device, create_queue(context, own.device));
    return *own.context;
  }

  std::mutex mutex_;
  std::vector<Own> own_;
  std::deque<Context> all_contexts_;
  std::map<std::pair<cl_context, cl_device_id>, Context*> contexts_;
};

}  // namespace
}  // namespace opencl

std::unique_ptr<Platform> open_opencl() { return std::make_unique<opencl::AllPlatforms>(); }

}  // namespace lanewise::runtime
