#include "targets/runtime/device.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>

#include "targets/runtime/device_missing.h"
#include "targets/runtime/driver.h"

namespace lanewise {
namespace {

constexpr std::array<std::string_view, 4> kind_names = {"host", "cuda", "rocm", "opencl"};

/// A bit for each kind. A driver's threads and device state do not survive fork(), so a child that used one
/// which its parent had started would wait for ever.
constinit std::atomic<unsigned> started_drivers = 0, inherited_drivers = 0;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { inherited_drivers = started_drivers.load(); });

/// `platform` is null if the parent was still opening it.
[[noreturn]] void refuse_inherited(DeviceKind kind, const runtime::Platform* platform) {
  const std::string problem = fmt::format(
      "this process was forked after its parent had started the {} driver, which does not survive a fork; "
      "start it with \"spawn\" or \"forkserver\", or fork before the first use of best_target(), devices() "
      "or a device",
      name_of(kind));
  // To lose a CPU is no reason for best_target() to fail.
  if (platform != nullptr && std::ranges::none_of(platform->devices, &DeviceInfo::is_gpu))
    throw runtime::DeviceMissing(problem);
  throw CallError(problem);
}

/// A failure is not remembered, since a framework that is imported later may bring its own driver. The
/// platform is never destroyed: at exit, the driver's library may be gone before we are.
template <DeviceKind Kind, auto Open>
runtime::Platform& open_once() {
  constexpr unsigned bit = Kind == DeviceKind::host ? 0 : 1U << static_cast<int>(Kind);
  static constinit runtime::Platform* opened = nullptr;
  if ((inherited_drivers & bit) != 0) [[unlikely]]
    refuse_inherited(Kind, opened);
  static runtime::Platform* const platform = [] {
    try {
      started_drivers |= bit;
      return opened = Open().release();
    } catch (const CallError&) {
      started_drivers &= ~bit;
      throw;
    }
  }();
  return *platform;
}

runtime::Platform& open(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::cuda:
      return open_once<DeviceKind::cuda, runtime::open_cuda>();
    case DeviceKind::rocm:
      return open_once<DeviceKind::rocm, runtime::open_rocm>();
    case DeviceKind::opencl:
      return open_once<DeviceKind::opencl, runtime::open_opencl>();
    default:
      return open_once<DeviceKind::host, runtime::open_host>();
  }
}

runtime::Platform& platform_with(Device device) {
  runtime::Platform& platform = open(device.kind);
  const std::vector<DeviceInfo>& present = platform.devices;
  if (static_cast<size_t>(device.index) < present.size()) return platform;
  std::string list;
  for (const DeviceInfo& info : present) list += fmt::format("\n  {}  {}", info.device.str(), info.name);
  throw CallError(
      fmt::format("there is no device {}:{}; the devices are:{}", name_of(device.kind), device.index, list));
}

}  // namespace

std::string_view name_of(DeviceKind kind) { return kind_names.at(static_cast<size_t>(kind)); }

std::optional<DeviceKind> device_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kind_names, name);
  if (found == kind_names.end()) return std::nullopt;
  return static_cast<DeviceKind>(found - kind_names.begin());
}

std::string Device::str() const {
  return kind == DeviceKind::host ? "host" : fmt::format("{}:{}", name_of(kind), index);
}

std::vector<DeviceInfo> devices(DeviceKind kind) {
  try {
    return open(kind).devices;
  } catch (const CallError&) {
    return {};
  }
}

const DeviceInfo& info_of(Device device) { return platform_with(device).devices[device.index]; }

Device current_device(DeviceKind kind) { return {kind, platform_with({kind, 0}).current()}; }

Device device_named(std::string_view name) {
  const size_t colon = name.find(':');
  if (const std::optional<DeviceKind> kind = device_kind_named(name.substr(0, colon))) {
    Device device{.kind = *kind};
    if (colon == std::string_view::npos) return current_device(device.kind);
    const char* end = name.data() + name.size();
    const std::from_chars_result read = std::from_chars(name.data() + colon + 1, end, device.index);
    if (read.ec == std::errc{} && read.ptr == end) return info_of(device).device;
  }
  throw CallError(fmt::format(
      "unknown device '{}': expected host, cuda, rocm or opencl, alone or with a number, as in 'cuda:1'",
      name));
}

Stream Stream::create(Device device) {
  Stream stream;
  stream.owner_ = runtime::driver_for(device).create_stream();
  stream.handle_ = stream.owner_.get();
  return stream;
}

Stream Stream::default_of(Device device) { return Stream(runtime::driver_for(device).default_stream()); }

void synchronize(Device device, const Stream& stream) {
  runtime::driver_for(device, stream).synchronize(stream.handle());
}

namespace runtime {

Place Driver::locate(const ArrayView& array) const {
  return {.address = reinterpret_cast<intptr_t>(array.address())};
}

Driver& driver_for(Device device, const Stream& stream) {
  return platform_with(device).driver(device.index, stream.handle());
}

DriverLimits limits_of(Device device) { return platform_with(device).limits(device.index); }

}  // namespace runtime
}  // namespace lanewise
