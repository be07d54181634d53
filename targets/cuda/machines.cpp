#include "targets/cuda/machines.h"

#include <fmt/format.h>

#include "targets/cuda/driver/ptx.h"
#include "targets/machine_table.h"

namespace lanewise::targets::cuda {
namespace {

/// The oldest PTX that Lanewise emits for it, the limits of a multiprocessor, then the published figures of
/// one typical device.
struct Architecture {
  std::string_view name;
  int capability, ptx, shared_kib, warps, blocks;
  int processors;
  double teraflops, gigabytes_per_second, matrix_teraflops;
  int f32_per_f64;  // the ratio of their rates
};

constexpr Architecture architectures[] = {
    {"sm_70", 70, 70, 96, 64, 32, 80, 15.7, 900, 0, 2},           // V100
    {"sm_72", 72, 70, 96, 64, 32, 8, 1.4, 137, 0, 32},            // AGX Xavier
    {"sm_75", 75, 70, 64, 32, 16, 40, 8.1, 320, 65, 32},          // T4
    {"sm_80", 80, 70, 164, 64, 32, 108, 19.5, 2039, 312, 2},      // A100
    {"sm_86", 86, 71, 100, 48, 16, 82, 35.6, 936, 71, 64},        // RTX 3090
    {"sm_87", 87, 74, 164, 48, 16, 16, 5.3, 205, 43, 64},         // AGX Orin
    {"sm_88", 88, 90, 100, 48, 16, 12, 3.1, 102, 12, 64},         // T239
    {"sm_89", 89, 78, 100, 48, 24, 128, 82.6, 1008, 165, 64},     // RTX 4090
    {"sm_90", 90, 80, 228, 64, 32, 132, 66.9, 3350, 989, 2},      // H100 SXM
    {"sm_100", 100, 86, 228, 64, 32, 148, 75.0, 7700, 2250, 2},   // B200
    {"sm_101", 101, 86, 228, 48, 24, 20, 8.1, 273, 258, 64},      // Thor, before CUDA 13
    {"sm_103", 103, 88, 228, 64, 32, 148, 75.0, 7700, 2250, 64},  // B300
    {"sm_110", 110, 90, 228, 48, 24, 20, 8.1, 273, 258, 64},      // Thor
    {"sm_120", 120, 87, 100, 48, 24, 170, 104.8, 1792, 209, 64},  // RTX 5090
    {"sm_121", 121, 88, 100, 48, 24, 48, 31.0, 273, 125, 64},     // DGX Spark
};

std::string_view ptx_name(DType type) {
  return type == i8 ? "s8" : type == f32 ? "tf32" : name_of(type).substr(is_float8(type) ? 2 : 0);
}
std::string_view ptx_sum_name(DType factor) {
  return factor == i8 ? "s32" : name_of(ir::sum_type_of(factor));
}

using Digit = ir::Fragment::Digit;
using Place = ir::MatrixOperand::Place;

/// Four lanes hold a word each of one row, and a wave 8 rows, `halves` times over. `depth` such blocks lie
/// along k. Each of `waves` has 16 rows.
ir::MatrixOperand factor_in_registers(DType type, int halves, int depth, int waves = 1) {
  const int word = ir::lanes_in_word(type);
  return {type,
          Place::registers,
          {{Digit{4, 0, word}, {8, 1, 0}, {waves, 16, 0}},
           {Digit{word, 0, 1}, {halves, 8, 0}, {depth, 0, 4 * word}}}};
}

/// Four lanes hold a pair each of 8 columns.
ir::MatrixOperand sums_of(DType factor, int halves, int columns, int waves = 1) {
  return {
      ir::sum_type_of(factor),
      Place::registers,
      {{Digit{4, 0, 2}, {8, 1, 0}, {waves, 16, 0}}, {Digit{2, 0, 1}, {halves, 8, 0}, {columns / 8, 0, 8}}}};
}

MatrixInstruction mma_sync(DType type, int depth, int halves = 2) {
  const int m = 8 * halves, k = 4 * ir::lanes_in_word(type) * depth;
  return {{m, 8, k, factor_in_registers(type, halves, depth), factor_in_registers(type, 1, depth),
           sums_of(type, halves, 8)},
          fmt::format("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3}.{3}.{2}", m, k, ptx_sum_name(type),
                      ptx_name(type))};
}

/// Its first operand lies as that of four mma.syncs, if it is in registers.
MatrixInstruction wgmma(DType type, int n, Place first) {
  constexpr int most_float8_terms = 128;  // their sums keep about 14 bits
  const int k = 32 / size_of(type);
  const ir::MatrixOperand in_shared = {
      .type = type, .place = Place::shared, .may_transpose = size_of(type) == 2};
  return {{64, n, k,
           first == Place::shared ? in_shared : factor_in_registers(type, 2, 2, ir::waves_per_warpgroup),
           in_shared, sums_of(type, 2, n, ir::waves_per_warpgroup), ir::Scope::warpgroup,
           ir::MatrixShape::Completion::after_wait, false, is_float8(type) ? most_float8_terms : 0},
          fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{3}", n, k, ptx_sum_name(type),
                      ptx_name(type))};
}

std::vector<MatrixInstruction> matrix_instructions(int capability) {
  if (capability < 75) return {};
  if (capability == 75) return {mma_sync(f16, 1)};
  std::vector<MatrixInstruction> table = {mma_sync(f16, 2), mma_sync(bf16, 2), mma_sync(i8, 2),
                                          mma_sync(f32, 2)};
  // Elsewhere they are no faster than ordinary arithmetic.
  if (capability == 80) table.push_back(mma_sync(f64, 1, 1));
  if (capability == 90) table.push_back(mma_sync(f64, 2));
  if (capability >= 120) table.insert(table.end(), {mma_sync(f8e4m3, 2), mma_sync(f8e5m2, 2)});
  for (int n = 8; capability == 90 && n <= 256; n += 8) {
    for (const DType type : {f16, bf16, f32, i8, f8e4m3, f8e5m2}) {
      if (type != i8 || n <= 24 || n % 16 == 0)
        table.insert(table.end(), {wgmma(type, n, Place::shared), wgmma(type, n, Place::registers)});
    }
  }
  return table;
}

CostTable costs() {
  return {.contraction = {.most_sums = 128, .covers_rows_with_any_count = true},
          .matrix_product = {.is_worthwhile = true},
          .pins_stored_registers = true};
}

}  // namespace

std::optional<Machine> find_machine(std::string_view name) {
  const Architecture* row = find_row(architectures, name);
  if (!row) return std::nullopt;
  const bool since_ampere = row->capability >= 80;
  Machine machine{.name = std::string(name), .vendor = Vendor::nvidia};
  machine.has_async_copy = since_ampere;
  machine.has_ldmatrix = row->capability >= 75;
  machine.has_tma = row->capability == 90;
  machine.honours_schedule_fences = machine.spare_shared_is_cache = true;
  machine.costs = costs();
  machine.matrix_instructions = matrix_instructions(row->capability);
  machine.max_parameter_bytes = long_parameter_bytes;
  machine.processors = row->processors;
  machine.waves_per_scheduler = row->warps / machine.schedulers;
  machine.blocks_per_processor = row->blocks;
  machine.shared_per_processor = int64_t{row->shared_kib} * 1024;
  machine.shared_granule = since_ampere ? 128 : 256;
  machine.shared_reserved_per_block = since_ampere ? 1024 : 0;
  machine.max_shared_bytes = machine.shared_per_processor - machine.shared_reserved_per_block;
  machine.bank_model = consecutive_bank_model(machine.wave_size, 32);
  machine.flops = row->teraflops * 1e12;
  machine.f64_flops = machine.flops / row->f32_per_f64;
  machine.matrix_flops = row->matrix_teraflops * 1e12;
  machine.bytes_per_second = row->gigabytes_per_second * 1e9;
  return machine;
}

int oldest_ptx(std::string_view name) { return find_row(architectures, name)->ptx; }

std::string nearest_machine(const std::string& architecture, int newest_ptx) {
  const int capability = std::stoi(architecture.substr(architecture.find('_') + 1));
  std::string_view nearest = architecture;
  for (const Architecture& row : architectures) {
    // Code with warpgroups runs on no later GPU, and CUDA 13 no longer knows sm_101.
    const bool runs_on_later = row.capability != 90 && row.capability != 101;
    if (row.ptx <= newest_ptx &&
        (runs_on_later ? row.capability <= capability : row.capability == capability))
      nearest = row.name;
  }
  return std::string(nearest);
}

std::vector<std::string> machine_names() { return row_names(architectures); }

}  // namespace lanewise::targets::cuda
