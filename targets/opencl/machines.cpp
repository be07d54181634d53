#include "targets/opencl/machines.h"

#include <algorithm>

#include "targets/cuda/machines.h"
#include "targets/machine_table.h"
#include "targets/rocm/machines.h"

namespace lanewise::targets::opencl {
namespace {

constexpr int portable_threads = 256, portable_parameter_bytes = 1024;
constexpr int64_t portable_shared_bytes = 32768;

void limit(Machine& machine, int threads, int64_t shared_bytes) {
  machine.max_threads = threads;
  machine.max_block = {threads, threads, threads};
  machine.max_shared_bytes = shared_bytes;
}

Machine with_banks(int wave_size, int banks) {
  return {.wave_size = wave_size, .bank_model = consecutive_bank_model(wave_size, banks)};
}

/// An Arc A770, whose subslices run sub-groups of 16.
Machine intel() {
  Machine machine = with_banks(16, 16);
  machine.vendor = Vendor::intel;
  machine.has_f64 = false;
  machine.max_registers = machine.register_granule = 64;  // 128 of 32 bytes, whatever the kernel needs
  machine.processors = 32;
  machine.schedulers = 16;
  machine.waves_per_scheduler = 8;
  machine.registers_per_scheduler = machine.waves_per_scheduler * machine.max_registers;
  machine.shared_per_processor = 131072;
  machine.shared_granule = 1024;
  machine.sector_bytes = machine.line_bytes = 64;
  machine.flops = 19.7e12;
  machine.bytes_per_second = 560e9;
  return machine;
}

}  // namespace

std::optional<Machine> find_machine(std::string_view name) {
  std::optional<Machine> machine;
  if (name == "generic") machine = with_banks(32, 32);
  if (name == "intel") machine = intel();
  if (name == "amd") machine = rocm::find_machine("gfx900");
  if (name == "nvidia") machine = cuda::find_machine("sm_90");
  if (!machine) return machine;
  machine->name = name;
  machine->has_shuffles = machine->has_async_copy = machine->has_ldmatrix = machine->has_tma = false;
  machine->blocks_make_progress = false;
  machine->honours_schedule_fences = false;
  machine->costs.steady_ring_trips = 0;
  machine->matrix_instructions.clear();
  if (machine->vendor == Vendor::nvidia) {
    machine->max_shared_bytes = 49152;  // OpenCL cannot opt in to more
    machine->max_parameter_bytes = 4096;
  } else {
    machine->max_parameter_bytes = portable_parameter_bytes;
    limit(*machine, portable_threads, portable_shared_bytes);
  }
  return machine;
}

std::vector<std::string> machine_names() { return {"intel", "amd", "nvidia", "generic"}; }

Machine machine_for(const DeviceInfo& device) {
  const auto made_by = [&](const char* vendor) {
    return device.is_gpu && device.vendor.find(vendor) != std::string::npos;
  };
  Machine machine = *find_machine(made_by("NVIDIA")                                     ? "nvidia"
                                  : made_by("Advanced Micro Devices") || made_by("AMD") ? "amd"
                                  : made_by("Intel")                                    ? "intel"
                                                                                        : "generic");
  // A CPU device allows blocks that no GPU does, and the IR has no use for them.
  limit(machine, std::min(device.max_threads, Machine().max_threads), device.max_shared_bytes);
  for (size_t axis = 0; axis < std::min<size_t>(device.max_block.size(), 3); ++axis) {
    machine.max_block[axis] =
        static_cast<int>(std::min<int64_t>(device.max_block[axis], machine.max_threads));
  }
  machine.shared_per_processor = std::max(machine.shared_per_processor, machine.max_shared_bytes);
  machine.has_f64 = device.has_f64;
  machine.processors = device.processors;
  return machine;
}

}  // namespace lanewise::targets::opencl
