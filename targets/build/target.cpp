#include "targets/build/target.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "targets/build/build.h"
#include "targets/cuda/machines.h"
#include "targets/host/compile.h"
#include "targets/host/machines.h"
#include "targets/opencl/compile.h"
#include "targets/opencl/machines.h"
#include "targets/rocm/machines.h"
#include "targets/runtime/driver.h"

namespace lanewise {
namespace targets {
namespace {

struct BackEnd {
  DeviceKind kind;
  Vendor vendor;  // of all its GPUs, if they have just one
  std::optional<Machine> (*find_machine)(std::string_view name);
  std::vector<std::string> (*machine_names)();
  const char* example;
};

/// Best first.
constexpr std::array<BackEnd, 4> back_ends = {{
    {DeviceKind::cuda, Vendor::nvidia, cuda::find_machine, cuda::machine_names, "sm_90"},
    {DeviceKind::rocm, Vendor::amd, rocm::find_machine, rocm::machine_names, "gfx942"},
    {DeviceKind::opencl, Vendor::other, opencl::find_machine, opencl::machine_names, "generic"},
    {DeviceKind::host, Vendor::other, host::find_machine, host::machine_names, "gfx942"},
}};

Target named_target(const BackEnd& back_end, std::string architecture) {
  Target target{.name = fmt::format("{}:{}", name_of(back_end.kind), architecture), .kind = back_end.kind};
  if (const size_t colon = architecture.find(':');
      back_end.kind == DeviceKind::rocm && colon != std::string::npos) {
    std::string& features = target.rocm.features = architecture.substr(colon);
    architecture.erase(colon);
    // That one chooses the machine, and the others are the code object's.
    if (const size_t at = features.find(rocm::flush_feature); at != std::string::npos) {
      features.erase(at, rocm::flush_feature.size());
      architecture += rocm::flush_feature;
    }
  }
  std::optional<Machine> machine = architecture.empty() ? std::nullopt : back_end.find_machine(architecture);
  if (!machine) {
    throw BuildError(fmt::format("unknown architecture '{}' in target '{}'; the choices are {}", architecture,
                                 target.name, fmt::join(back_end.machine_names(), ", ")));
  }
  target.machine = std::move(*machine);
  return target;
}

Target device_target(const BackEnd& back_end, const DeviceInfo& info) {
  const runtime::DriverLimits limits = runtime::limits_of(info.device);
  if (!limits.obstacle.empty()) throw CallError(limits.obstacle);
  Target target{.kind = back_end.kind};
  if (back_end.kind == DeviceKind::opencl) {
    target.machine = opencl::machine_for(info);
    target.name = "opencl:" + target.machine.name;
  } else {
    const std::string architecture = back_end.kind == DeviceKind::cuda
                                         ? cuda::nearest_machine(info.architecture, limits.ptx_version)
                                         : info.architecture;
    if (!back_end.find_machine(architecture.substr(0, architecture.find(':')))) {
      throw CallError(fmt::format("{} ({}) is not one of the architectures that Lanewise compiles for: {}",
                                  info.name, architecture, fmt::join(back_end.machine_names(), ", ")));
    }
    target = named_target(back_end, architecture);
    target.machine.processors = info.processors;
    target.machine.max_shared_bytes = std::min(target.machine.max_shared_bytes, info.max_shared_bytes);
  }
  target.machine.max_parameter_bytes = limits.max_parameter_bytes;
  target.has_size_classes = info.is_gpu;
  target.cuda.newest_ptx = limits.ptx_version;
  if (info.hip_version >= 6) target.rocm.code_object_version = 5;
  return target;
}

/// What a back end finds on this machine: nothing, a device that it can use, or a GPU that it cannot.
struct Probe {
  std::optional<Machine> machine;
  std::string obstacle;
};

Probe probe(const BackEnd& back_end) {
  bool may_be_gpu = true;
  try {
    const DeviceInfo& info = info_of(current_device(back_end.kind));
    may_be_gpu = info.is_gpu;
    return {.machine = device_target(back_end, info).machine};
  } catch (const runtime::DeviceMissing&) {
    return {};
  } catch (const CallError& error) {
    return {.obstacle = may_be_gpu ? error.what() : ""};
  }
}

Target find_target(const BackEnd& back_end, std::string_view text) {
  const size_t colon = text.find(':');
  const bool is_bare = colon == std::string_view::npos;
  const std::string_view rest = is_bare ? "" : text.substr(colon + 1);
  if (back_end.kind == DeviceKind::host && is_bare) {
    Target target = named_target(back_end, "host");
    target.name = "host";
    target.has_size_classes = false;
    return target;
  }
  const bool is_number = !rest.empty() && rest.find_first_not_of("0123456789") == std::string_view::npos;
  if (back_end.kind == DeviceKind::host || (!is_bare && !is_number))
    return named_target(back_end, std::string(rest));
  try {
    const Device device = device_named(text);
    Target target = device_target(back_end, info_of(device));
    if (is_number) target.device = device;
    return target;
  } catch (const CallError& error) {
    throw BuildError(
        fmt::format("cannot build for '{}': {}\nTo build with no device, name a machine, as in '{}:{}'.",
                    text, error.what(), name_of(back_end.kind), back_end.example));
  }
}

}  // namespace

Target find_target(std::string_view text) {
  const std::optional<DeviceKind> kind = device_kind_named(text.substr(0, text.find(':')));
  for (const BackEnd& back_end : back_ends) {
    if (back_end.kind == kind) return find_target(back_end, text);
  }
  throw BuildError(
      fmt::format("unknown target '{}': expected cuda, rocm, opencl or host, alone or with an "
                  "architecture, as in 'cuda:sm_90'",
                  text));
}

Compiled compile(const ir::Program& program, const Target& target) {
  switch (target.kind) {
    case DeviceKind::cuda:
      return cuda::compile(program, target.machine, target.cuda);
    case DeviceKind::rocm:
      return rocm::compile(program, target.machine, target.rocm);
    case DeviceKind::opencl:
      return opencl::compile(program, target.machine);
    default:
      return host::compile(program, target.machine);
  }
}

}  // namespace targets

Machine machine_of(std::string_view target) { return targets::find_target(target).machine; }

std::string best_target() {
  std::string obstacles, fallback = "host";
  std::vector<Vendor> unusable;
  for (const targets::BackEnd& back_end : targets::back_ends) {
    if (back_end.kind == DeviceKind::host) break;
    const auto [machine, obstacle] = targets::probe(back_end);
    if (machine) {
      fallback = name_of(back_end.kind);
      // OpenCL may reach a GPU that its vendor's own back end cannot.
      if (unusable == std::vector{machine->vendor}) return fallback;
      break;
    }
    if (obstacle.empty()) continue;
    obstacles += fmt::format("\n  {}: {}", name_of(back_end.kind), obstacle);
    unusable.push_back(back_end.vendor);
  }
  if (obstacles.empty()) return fallback;
  throw BuildError(
      fmt::format("there is a GPU that Lanewise cannot use:{}\nTo do without it, name the target '{}'.",
                  obstacles, fallback));
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const targets::BackEnd& back_end : targets::back_ends) {
    for (const std::string& machine : back_end.machine_names()) {
      names.push_back(machine == "host" ? machine : fmt::format("{}:{}", name_of(back_end.kind), machine));
    }
  }
  return names;
}

}  // namespace lanewise
