#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "targets/runtime/driver.h"

// The one launcher for CUDA and HIP.
namespace lanewise::runtime {

/// CUmemPoolProps and hipMemPoolProps, for memory on one device.
struct PoolProperties {
  int allocation_type = 1;  // pinned
  int handle_types = 0;
  int location_type = 1;  // a device
  int device = 0;
  std::array<uint64_t, 9> reserved{};
};

/// The functions that the two drivers have in common. Handles and device addresses are all `void*`, and
/// every result is 0 for success.
struct GpuFunctions {
  int (*load_module)(void** module, const void* image, unsigned count, int* options, void** values);
  int (*unload_module)(void* module);
  int (*get_function)(void** function, void* module, const char* name);
  int (*get_function_attribute)(int* value, int attribute, void* function);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** values,
                void** extra);

  int (*allocate)(void** memory, size_t bytes);
  int (*free)(void* memory);
  int (*create_pool)(void** pool, const PoolProperties* properties);
  int (*set_pool_attribute)(void* pool, int attribute, void* value);
  int (*allocate_async)(void** memory, size_t bytes, void* pool, void* stream);
  int (*free_async)(void* memory, void* stream);
  int (*copy_in_async)(void* memory, const void* host, size_t bytes, void* stream);
  int (*copy_out_async)(void* host, void* memory, size_t bytes, void* stream);
  int (*fill_async)(void* memory, unsigned char value, size_t bytes, void* stream);

  int (*create_stream)(void** stream, unsigned flags);
  int (*destroy_stream)(void* stream);
  int (*synchronize_stream)(void* stream);
  int (*is_capturing)(void* stream, int* status);
  int (*exchange_capture_mode)(int* mode);

  int (*create_event)(void** event, unsigned flags);
  int (*destroy_event)(void* event);
  int (*record_event)(void* event, void* stream);
  int (*elapsed_milliseconds)(float* milliseconds, void* start, void* end);
};

struct LaunchShape {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
};

/// Where work runs. Each context has modules and a default stream of its own.
struct GpuContext {
  int device = 0;
  void* handle = nullptr;  // null for the device's primary context, which lives as long as the process
  uint64_t id = 0;         // tells it from a destroyed one with the same handle

  auto operator<=>(const GpuContext&) const = default;
};

/// A subclass binds `functions`, lists `devices`, calls create_drivers, and defines what differs.
class GpuPlatform : public Platform {
 public:
  Driver& driver(int index, void* stream) final;

  /// The context that `stream` belongs to on the calling thread.
  virtual GpuContext context_of(int device, void* /*stream*/) { return {device}; }
  /// Makes `context` current on this thread. Returns what `leave` needs to undo that, or -1 if it already
  /// was.
  virtual int enter(const GpuContext& context) = 0;
  virtual void leave(int previous) noexcept = 0;
  /// Loads the image on the current device, which is `device`.
  virtual void* load(const std::string& image, int device) = 0;
  virtual void allow_shared_bytes(void* /*function*/, int /*bytes*/) {}
  /// Whether the kernel `name` waits for the launch before it by itself, so that it can start early.
  [[nodiscard]] virtual bool can_start_early(const std::string& /*image*/,
                                             const std::string& /*name*/) const {
    return false;
  }
  /// As `functions.launch`, for such a kernel.
  virtual int launch_early(void* /*function*/, const LaunchShape& /*shape*/, void* /*stream*/,
                           void** /*values*/) {
    return -1;
  }
  virtual void encode(const TensorView& /*view*/, EncodedTensor& /*encoded*/) {}
  /// "CUDA_ERROR_OUT_OF_MEMORY (2)"
  [[nodiscard]] virtual std::string error_name(int status) const = 0;

  /// Keeps the failure of the thread's last call from reaching the driver's other users.
  virtual void forget_error() const noexcept {}

  // Every status passes through one of these three.
  bool succeeded(
      int status) const noexcept {  // NOLINT(modernize-use-nodiscard): some failures change nothing
    if (status != 0) [[unlikely]]
      forget_error();
    return status == 0;
  }
  /// Throws a CallError that says what could not be done, unless `status` is 0.
  void check(int status, std::string_view action) const {
    if (status != 0) [[unlikely]]
      fail(status, action);
  }
  [[noreturn]] void fail(int status, std::string_view action) const;

  /// For the workspace of all the contexts of a device. Null where there are no pools.
  void* pool_of(int device);

  GpuFunctions functions{};
  bool captures_pools = true;  // a graph can hold their allocations

 protected:
  void create_drivers();

 private:
  struct PerDevice {
    std::unique_ptr<Driver> primary;
    std::once_flag pool_tried;
    void* pool = nullptr;
  };

  std::vector<PerDevice> per_device_;
  std::mutex mutex_;
  std::map<GpuContext, std::unique_ptr<Driver>> others_;
};

}  // namespace lanewise::runtime
