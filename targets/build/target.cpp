#include "targets/build/target.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "targets/build/build.h"
#include "targets/cuda/compile.h"
#include "targets/cuda/machines.h"
#include "targets/host/compile.h"
#include "targets/host/machines.h"
#include "targets/opencl/compile.h"
#include "targets/opencl/machines.h"
#include "targets/rocm/machines.h"

namespace lanewise {
namespace targets {
namespace {

struct BackEnd {
  DeviceKind kind;
  std::optional<Machine> (*find_machine)(std::string_view name);
  std::vector<std::string> (*machine_names)();
  const char* example;
};

/// Best first.
constexpr std::array<BackEnd, 4> back_ends = {{
    {DeviceKind::cuda, cuda::find_machine, cuda::machine_names, "sm_90"},
    {DeviceKind::rocm, rocm::find_machine, rocm::machine_names, "gfx942"},
    {DeviceKind::opencl, opencl::find_machine, opencl::machine_names, "generic"},
    {DeviceKind::host, host::find_machine, host::machine_names, "gfx942"},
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

/// PTX also runs on newer devices, so one that we do not know takes the newest machine before it.
std::string nearest_cuda_machine(const std::string& architecture) {
  const auto number = [](const std::string& name) {
    return std::strtol(name.c_str() + name.find('_') + 1, nullptr, 10);
  };
  if (cuda::find_machine(architecture)) return architecture;
  std::string nearest = architecture;
  for (const std::string& name : cuda::machine_names()) {
    if (number(name) <= number(architecture)) nearest = name;
  }
  return nearest;
}

Target device_target(const BackEnd& back_end, const DeviceInfo& info) {
  if (back_end.kind == DeviceKind::opencl) {
    Machine machine = opencl::machine_for(info);
    return {.name = "opencl:" + machine.name, .kind = back_end.kind, .machine = std::move(machine)};
  }
  const bool is_cuda = back_end.kind == DeviceKind::cuda;
  Target target =
      named_target(back_end, is_cuda ? nearest_cuda_machine(info.architecture) : info.architecture);
  target.machine.processors = info.processors;
  target.machine.max_shared_bytes = std::min(target.machine.max_shared_bytes, info.max_shared_bytes);
  if (info.hip_version >= 6) target.rocm.code_object_version = 5;
  return target;
}

Target find_target(const BackEnd& back_end, std::string_view text) {
  const size_t colon = text.find(':');
  const bool is_bare = colon == std::string_view::npos;
  const std::string_view rest = is_bare ? "" : text.substr(colon + 1);
  if (back_end.kind == DeviceKind::host && is_bare) {
    Target target = named_target(back_end, "host");
    target.name = "host";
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
      return cuda::compile(program, target.machine);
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
  for (const targets::BackEnd& back_end : targets::back_ends) {
    try {
      targets::find_target(name_of(back_end.kind));
      return std::string(name_of(back_end.kind));
    } catch (const BuildError&) {
      continue;  // no such device, or one that we cannot compile for
    }
  }
  return "host";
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
