#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise {

enum class DeviceKind : uint8_t { host, cuda, rocm, opencl };
std::string_view name_of(DeviceKind kind);
std::optional<DeviceKind> device_kind_named(std::string_view name);

/// Where an array lives, or a kernel runs.
struct Device {
  DeviceKind kind = DeviceKind::host;
  int index = 0;  // its place in devices(kind)

  /// "host", "cuda:0"
  [[nodiscard]] std::string str() const;
  bool operator==(const Device&) const = default;
};

struct DeviceInfo {
  Device device;
  std::string name;
  std::string platform;      // OpenCL only
  std::string vendor;        // OpenCL only
  std::string architecture;  // "sm_90", "gfx90a:sramecc+:xnack-"; empty for OpenCL and the host
  bool is_gpu = false;
  bool has_f64 = true;
  int processors = 1;
  int max_threads = 1024;
  std::vector<int64_t> max_block;
  int64_t max_shared_bytes = 0;
  int64_t cache_bytes = 0;  // of the last level
  int hip_version = 0;      // the major version; ROCm only
};

/// The devices present; for OpenCL, those of every platform. Empty if the driver is missing.
std::vector<DeviceInfo> devices(DeviceKind kind);
/// Throws CallError, saying what is missing, if there is no such device.
const DeviceInfo& info_of(Device device);
/// The calling thread's current CUDA or ROCm device, or the first OpenCL GPU, or else the first device.
Device current_device(DeviceKind kind);
/// Reads "host", "cuda", "cuda:1", "rocm", "opencl:2". With no number, it means current_device.
Device device_named(std::string_view name);

/// A CUstream, a hipStream_t or an in-order cl_command_queue. By default, the device's default stream.
class Stream {
 public:
  Stream() = default;
  /// The caller keeps `handle` alive.
  explicit Stream(void* handle) : handle_(handle) {}
  /// A new stream, which lives as long as any copy of the result.
  static Stream create(Device device);
  /// The default stream with its handle spelled out: for OpenCL, the queue that Lanewise keeps.
  static Stream default_of(Device device);

  [[nodiscard]] void* handle() const { return handle_; }

 private:
  void* handle_ = nullptr;
  std::shared_ptr<void> owner_;
};

/// Waits until the stream's work is done.
void synchronize(Device device, const Stream& stream = {});

}  // namespace lanewise
