#pragma once

#include "ir/machine.h"
#include "ir/support/scalar.h"

// How many blocks of `threads` one processor has room for, by each of its resources.
namespace lanewise::codegen {

inline int64_t waves_in_block(const Machine& machine, int64_t threads) {
  return ir::ceil_div(threads, int64_t{machine.wave_size});
}

inline int64_t wave_slots(const Machine& machine) {
  return int64_t{machine.schedulers} * machine.waves_per_scheduler;
}

inline int64_t blocks_by_waves(const Machine& machine, int64_t threads) {
  return wave_slots(machine) / waves_in_block(machine, threads);
}

/// Each thread holds `registers`, at least one.
inline int64_t blocks_by_registers(const Machine& machine, int64_t threads, int64_t registers) {
  return machine.registers_per_scheduler / registers * machine.schedulers / waves_in_block(machine, threads);
}

}  // namespace lanewise::codegen
