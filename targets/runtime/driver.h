#pragma once

#include <array>
#include <memory>
#include <vector>

#include "targets/runtime/device_missing.h"
#include "targets/runtime/kernel.h"

// What the runtime needs of CUDA, HIP, OpenCL and the host. A `stream` is a Stream's handle. Any thread may
// call anything here, and a driver's failure is a CallError.
namespace lanewise::runtime {

struct Variant;
using Grid = std::array<int64_t, 3>;

/// How much released workspace a device keeps for later calls.
inline constexpr uint64_t kept_workspace_bytes = uint64_t{1} << 30;

/// A box of a tensor as TMA sees it: the fastest dimension first, and strides in bytes.
struct TensorView {
  static constexpr size_t most_dimensions = 5;
  void* data = nullptr;
  int element_bytes = 0, rank = 0;
  std::array<uint64_t, most_dimensions> shape{}, strides{};
  std::array<uint32_t, most_dimensions> box{};
};
struct alignas(64) EncodedTensor {
  std::array<std::byte, 128> bytes;
};

/// A variant's image, loaded on one device.
class Module {
 public:
  virtual ~Module() = default;
  /// `values` has the address of each buffer's pointer, then of each parameter.
  virtual void launch(size_t launch, const Grid& grid, void** values, void* stream) const = 0;
  /// Makes the value of a tensor map, where kernels take those.
  virtual void encode(const TensorView& /*view*/, EncodedTensor& /*encoded*/) const {}
  /// Fills in what the driver knows.
  virtual void describe(size_t /*launch*/, LaunchResources& /*resources*/) const {}
};

/// Where an array's first element is. Addresses compare only within one allocation.
struct Place {
  const void* allocation = nullptr;
  int64_t address = 0;
  int64_t capacity = -1;      // of ArrayView::data in bytes, if known
  bool needs_offset = false;  // no handle points at the element, so a kernel must add its origin
  bool read_only = false;     // kernels may not write the allocation
  bool write_only = false;    // or may not read it
  bool is_foreign = false;    // it belongs to another OpenCL context
};

/// One device, and for CUDA and OpenCL one context on it. It lives as long as the process.
class Driver {
 public:
  virtual ~Driver() = default;

  /// The module refers to `variant`.
  virtual std::unique_ptr<Module> load(const Variant& variant, void* stream) = 0;

  [[nodiscard]] virtual Place locate(const ArrayView& array) const;
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  /// Throws CallError if the stream cannot have workspace now.
  virtual void require_workspace(void* /*stream*/) {}
  /// Memory for the work that is put on `stream` before the matching release.
  virtual void* acquire(int64_t bytes, void* stream) = 0;
  virtual void release(void* memory, void* stream) noexcept = 0;

  /// Both block.
  virtual void copy_in(void* memory, const void* host, int64_t bytes, void* stream) = 0;
  virtual void copy_out(void* host, void* memory, int64_t bytes, void* stream) = 0;
  virtual void clear(void* memory, int64_t bytes, void* stream) = 0;

  virtual std::shared_ptr<void> create_stream() = 0;
  virtual void* default_stream() { return nullptr; }
  virtual void synchronize(void* stream) = 0;

  /// An event for the moment at which the stream gets here.
  virtual std::shared_ptr<void> record(void* stream) = 0;
  /// For events that have happened.
  virtual double seconds_between(void* start, void* end) = 0;
};

/// What a device's driver lets a kernel use.
struct DriverLimits {
  int max_parameter_bytes = 4096;  // of one launch
  int ptx_version = 0;             // 86 for 8.6; CUDA only
  std::string obstacle;            // why no kernel can run, if none can
};

/// The devices of one kind.
class Platform {
 public:
  virtual ~Platform() = default;
  /// For a platform that has devices.
  virtual int current() { return 0; }
  virtual Driver& driver(int index, void* stream) = 0;
  [[nodiscard]] virtual DriverLimits limits(int /*index*/) const { return {}; }

  std::vector<DeviceInfo> devices;
};

/// Each throws DeviceMissing if there is no driver or no device, and CallError if the driver does not work.
std::unique_ptr<Platform> open_host();
std::unique_ptr<Platform> open_cuda();
std::unique_ptr<Platform> open_rocm();
std::unique_ptr<Platform> open_opencl();

Driver& driver_for(Device device, const Stream& stream = {});
DriverLimits limits_of(Device device);

}  // namespace lanewise::runtime
