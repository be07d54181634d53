#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/buffer.h"
#include "ir/cost_table.h"
#include "ir/stmt.h"

namespace lanewise {

enum class Vendor : uint8_t { nvidia, amd, intel, other };

/// The lanes that shared memory serves together. A bank conflict arises only within one phase.
using Phases = std::vector<std::vector<int>>;

struct BankModel {
  int banks = 32;  // each 4 bytes wide
  /// For accesses of up to 4, of 8 and of 16 bytes.
  std::array<Phases, 3> loads, stores;
};

/// A GPU as plain data: all that recipes, lowering and the report know about it.
struct Machine {
  std::string name;               // "sm_90", "gfx900", "intel"
  Vendor vendor = Vendor::other;  // for back ends; generic code asks the fields below

  int wave_size = 32;
  bool has_shuffles = true;     // false where threads may not be assumed to run in step, as in OpenCL
  bool has_async_copy = false;  // cp.async
  bool has_ldmatrix = false;
  bool has_tma = false;                  // with mbarriers and thread block clusters
  bool honours_schedule_fences = false;  // a ScheduleFence keeps its compiler from sinking a load to its use
  bool wants_schedule_fences = false;    // its compiler hoists loads until registers run out
  bool has_f64 = true;
  bool blocks_make_progress = true;  // one that has started keeps running, so another may wait for it

  int max_threads = 1024;
  std::array<int, 3> max_block = {1024, 1024, 64};
  std::array<int64_t, 3> max_grid = {2147483647, 65535, 65535};  // in blocks, whatever their size
  int64_t max_shared_bytes = 49152;                              // for one block
  int max_parameter_bytes = 4096;                                // of one launch
  int max_registers = 255;                                       // for one thread

  // One multiprocessor or compute unit, and how it hands out its resources.
  int processors = 1;
  int schedulers = 4;  // SIMDs, each with its own registers and waves
  int waves_per_scheduler = 16;
  int registers_per_scheduler = 512;  // for each lane
  int register_granule = 8;
  int blocks_per_processor = 32;
  bool lone_waves_count_as_blocks = true;  // false where that limit is one of barriers
  bool spare_shared_is_cache = false;
  int64_t shared_per_processor = 49152;
  int64_t shared_granule = 128;
  int64_t shared_reserved_per_block = 0;

  BankModel bank_model;
  int sector_bytes = 32;  // the least that global memory fetches
  int line_bytes = 128;
  int chiplets = 1;  // each has its own second-level cache, and they take a grid's blocks in turn

  // Of a typical device with this architecture.
  double flops = 0;  // f32, per second
  double f64_flops = 0;
  double matrix_flops = 0;  // f16, on matrix instructions
  double bytes_per_second = 0;
  double issue_slots_per_second = 0;  // each takes one wave's vector instruction; 0 if unknown

  CostTable costs;
  std::vector<MatrixInstruction> matrix_instructions;
  std::string flushing_target;  // has faster float instructions than those, which flush subnormals
};

}  // namespace lanewise
