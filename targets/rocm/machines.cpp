#include "targets/rocm/machines.h"

#include "ir/banks.h"
#include "targets/machine_table.h"

namespace lanewise::targets::rocm {
namespace {

/// Which lanes ds_read_b128 serves together.
enum class WideReads : uint8_t { paired_quads, sixteens, consecutive };

/// The limits of a compute unit (on RDNA, of a work-group processor), then the published figures of one
/// typical device.
struct Architecture {
  std::string_view name;
  int wave_size, waves_per_simd, registers_per_simd, register_granule;
  int lds_kib, lds_granule, line_bytes;
  WideReads wide_reads;
  int processors;
  double teraflops, gigabytes_per_second, matrix_teraflops;
  int f32_per_f64;  // the ratio of their rates
};

using enum WideReads;
constexpr Architecture architectures[] = {
    {"gfx900", 64, 10, 256, 4, 64, 512, 64, paired_quads, 64, 13.4, 484, 0, 16},          // Vega 64
    {"gfx902", 64, 10, 256, 4, 64, 512, 64, paired_quads, 11, 1.8, 47, 0, 16},            // Ryzen 2400G
    {"gfx904", 64, 10, 256, 4, 64, 512, 64, paired_quads, 20, 3.3, 189, 0, 16},           // Pro Vega 20
    {"gfx906", 64, 10, 256, 4, 64, 512, 64, paired_quads, 64, 14.7, 1024, 0, 2},          // MI60
    {"gfx908", 64, 10, 256, 4, 64, 512, 64, paired_quads, 120, 23.1, 1229, 185, 2},       // MI100
    {"gfx909", 64, 10, 256, 4, 64, 512, 64, paired_quads, 3, 0.4, 38, 0, 16},             // Athlon 3000G
    {"gfx90a", 64, 8, 512, 8, 64, 512, 128, paired_quads, 104, 45.3, 1638, 181, 2},       // MI210
    {"gfx90c", 64, 10, 256, 4, 64, 512, 64, paired_quads, 8, 2.0, 51, 0, 16},             // Ryzen 5700G
    {"gfx942", 64, 8, 512, 8, 64, 512, 128, paired_quads, 304, 163.4, 5300, 1307, 2},     // MI300X
    {"gfx950", 64, 8, 512, 8, 160, 1280, 128, sixteens, 256, 157.3, 8000, 2517, 2},       // MI355X
    {"gfx1010", 32, 20, 1024, 8, 128, 1024, 128, paired_quads, 20, 9.8, 448, 0, 16},      // RX 5700 XT
    {"gfx1011", 32, 20, 1024, 8, 128, 1024, 128, paired_quads, 18, 7.4, 512, 0, 16},      // Pro V520
    {"gfx1012", 32, 20, 1024, 8, 128, 1024, 128, paired_quads, 11, 5.2, 224, 0, 16},      // RX 5500 XT
    {"gfx1013", 32, 20, 1024, 8, 128, 1024, 128, paired_quads, 12, 6.1, 448, 0, 16},      // BC-250
    {"gfx1030", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 40, 23.0, 512, 0, 16},    // RX 6900 XT
    {"gfx1031", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 20, 13.2, 384, 0, 16},    // RX 6700 XT
    {"gfx1032", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 16, 10.6, 256, 0, 16},    // RX 6600 XT
    {"gfx1033", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 4, 1.6, 88, 0, 16},       // Steam Deck
    {"gfx1034", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 8, 5.8, 144, 0, 16},      // RX 6500 XT
    {"gfx1035", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 6, 3.4, 102, 0, 16},      // 680M
    {"gfx1036", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 1, 0.6, 83, 0, 16},       // Ryzen 7950X
    {"gfx1100", 32, 16, 1536, 24, 128, 1024, 128, paired_quads, 48, 61.4, 960, 123, 64},  // RX 7900 XTX
    {"gfx1101", 32, 16, 1536, 24, 128, 1024, 128, paired_quads, 30, 37.3, 624, 75, 64},   // RX 7800 XT
    {"gfx1102", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 16, 21.8, 288, 44, 64},   // RX 7600
    {"gfx1103", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 6, 8.6, 90, 17, 64},      // 780M
    {"gfx1150", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 8, 11.9, 120, 24, 64},    // 890M
    {"gfx1151", 32, 16, 1536, 24, 128, 1024, 128, paired_quads, 20, 29.7, 256, 59, 64},   // 8060S
    {"gfx1152", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 4, 6.1, 120, 12, 64},     // 860M
    {"gfx1153", 32, 16, 1024, 16, 128, 1024, 128, paired_quads, 1, 1.4, 120, 3, 64},      // 820M
    {"gfx1200", 32, 16, 1536, 24, 128, 1024, 128, consecutive, 16, 25.6, 320, 103, 64},   // RX 9060 XT
    {"gfx1201", 32, 16, 1536, 24, 128, 1024, 128, consecutive, 32, 48.7, 640, 195, 64},   // RX 9070 XT
};

/// Each phase is given by the first lanes of its quads, and repeats every 32 lanes.
Phases phases_of_quads(int wave_size, const Phases& quads) {
  Phases phases;
  for (int base = 0; base < wave_size; base += 32) {
    for (const std::vector<int>& starts : quads) {
      std::vector<int>& lanes = phases.emplace_back();
      for (const int start : starts) {
        for (int lane = 0; lane < 4; ++lane) lanes.push_back(base + start + lane);
      }
    }
  }
  return phases;
}

BankModel bank_model(const Architecture& row) {
  const int wave = row.wave_size;
  BankModel model = consecutive_bank_model(wave, row.wide_reads == sixteens ? 64 : 32);
  model.stores[2] = ir::consecutive_phases(wave, 8);
  if (row.wide_reads == paired_quads)
    model.loads[2] = phases_of_quads(wave, {{0, 20}, {4, 16}, {8, 28}, {12, 24}});
  if (row.wide_reads == sixteens) model.loads[2] = phases_of_quads(wave, {{0, 12, 20, 24}, {4, 8, 16, 28}});
  return model;
}

/// 16 x 16 instructions. The lanes of a wave are `groups` of 16: each lane has a row of an operand and a
/// column of the result, and the groups share out k and the result's rows.
MatrixInstruction sixteen_square(std::string name, DType operand, int k, int groups) {
  const int depth = k / groups, rows = 16 / groups;
  const ir::Fragment factor = {{{{16, 1, 0}, {groups, 0, depth}}}, {{{depth, 0, 1}}}};
  const ir::Fragment totals = {{{{16, 0, 1}, {groups, rows, 0}}}, {{{rows, 1, 0}}}};
  const ir::MatrixOperand in_registers = {.type = operand, .fragment = factor};
  return {{16, 16, k, in_registers, in_registers, {.type = ir::sum_type_of(operand), .fragment = totals}},
          std::move(name)};
}

// A sum does not care which lane has which term, so long as both operands agree. These two use that freedom.

/// Two of an instruction in a row. A lane's terms for both are neighbours, so one wider load fetches them.
MatrixInstruction twice(const MatrixInstruction& one) {
  return sixteen_square(one.name, one.a.type, 2 * one.k, 4);
}

/// With its terms in the lanes that hold two tiles of sums, so that one product's result feeds the next.
MatrixInstruction as_sums_lie(MatrixInstruction deep) {
  deep.a.fragment = deep.b.fragment = {{{{16, 1, 0}, {4, 0, 4}}}, {{{4, 0, 1}, {2, 0, 16}}}};
  return deep;
}

/// It has twice the rate of the shorter ones. A lane takes two runs of terms, so that its neighbours' loads
/// lie side by side.
MatrixInstruction deep_float8(DType operand) {
  MatrixInstruction deep = sixteen_square("mfma.scale.f32.16x16x128.f8f6f4", operand, 128, 4);
  deep.a.fragment = deep.b.fragment = {{{{16, 1, 0}, {4, 0, 16}}}, {{{16, 0, 1}, {2, 0, 64}}}};
  return deep;
}

std::vector<MatrixInstruction> matrix_instructions(std::string_view name, bool may_flush) {
  const auto mfma = [](const std::string& suffix, DType operand, int k) {
    return sixteen_square("mfma." + suffix, operand, k, 4);
  };
  const MatrixInstruction half = mfma("f32.16x16x16f16", f16, 16),
                          brain = mfma("f32.16x16x16bf16.1k", bf16, 16);
  const MatrixInstruction bytes = mfma("i32.16x16x16i8", i8, 16),
                          more_bytes = mfma("i32.16x16x32.i8", i8, 32);
  MatrixInstruction doubles = mfma("f64.16x16x4f64", f64, 4);
  doubles.c.fragment = {{{{16, 0, 1}, {4, 1, 0}}}, {{{4, 4, 0}}}};  // its groups take the rows in turn
  // Four in a row, so that a lane's terms fill a 128-bit load.
  MatrixInstruction singles = mfma("f32.16x16x4f32", f32, 16);
  singles.is_exact_f32 = true;
  if (name == "gfx908") return {half, mfma("f32.16x16x8bf16", bf16, 8), bytes, singles};
  if (name == "gfx90a") {
    // Its f16 and bf16 instructions flush subnormals. The f32 one does not, and takes a quarter of k.
    if (!may_flush)
      return {mfma("f32.16x16x4f32", f16, 16), mfma("f32.16x16x4f32", bf16, 16), bytes, singles, doubles};
    std::vector<MatrixInstruction> table = {half, brain, twice(half), twice(brain), bytes, singles, doubles};
    for (MatrixInstruction& instruction : table)
      instruction.flushes_subnormals = size_of(instruction.a.type) == 2;
    return table;
  }
  // Its 8-bit floats are of other formats.
  if (name == "gfx942")
    return {half, brain, more_bytes, singles, doubles, twice(half), twice(brain), twice(more_bytes)};
  if (name == "gfx950") {
    const MatrixInstruction deep_half = mfma("f32.16x16x32.f16", f16, 32),
                            deep_brain = mfma("f32.16x16x32.bf16", bf16, 32),
                            e4m3 = mfma("f32.16x16x32.fp8.fp8", f8e4m3, 32),
                            e5m2 = mfma("f32.16x16x32.bf8.bf8", f8e5m2, 32);
    return {half,
            brain,
            more_bytes,
            deep_half,
            deep_brain,
            as_sums_lie(deep_half),
            as_sums_lie(deep_brain),
            mfma("i32.16x16x64.i8", i8, 64),
            e4m3,
            e5m2,
            twice(e4m3),
            twice(e5m2),
            deep_float8(f8e4m3),
            deep_float8(f8e5m2),
            singles,
            doubles};
  }
  if (!name.starts_with("gfx11") && !name.starts_with("gfx12")) return {};
  std::vector<MatrixInstruction> table = {sixteen_square("wmma.f32.16x16x16.f16", f16, 16, 2),
                                          sixteen_square("wmma.f32.16x16x16.bf16", bf16, 16, 2),
                                          sixteen_square("wmma.i32.16x16x16.iu8", i8, 16, 2)};
  if (name.starts_with("gfx12")) {
    table.push_back(sixteen_square("wmma.f32.16x16x16.fp8.fp8", f8e4m3, 16, 2));
    table.push_back(sixteen_square("wmma.f32.16x16x16.bf8.bf8", f8e5m2, 16, 2));
    return table;
  }
  // On RDNA3 both halves of the wave hold all of k, and they take the result's rows in turn.
  for (MatrixInstruction& instruction : table) {
    instruction.a.fragment = instruction.b.fragment = {{{{16, 1, 0}, {2, 0, 0}}}, {{{16, 0, 1}}}};
    instruction.c.fragment = {{{{16, 0, 1}, {2, 1, 0}}}, {{{8, 2, 0}}}};
  }
  return table;
}

/// From compiled code and the bank model; none of it has been timed.
CostTable costs(const Architecture& row) {
  const bool is_rdna = row.wave_size == 32, is_wide = row.wide_reads == sixteens;
  return {.contraction = {.most_sums = 64},
          .matrix_product = {.is_worthwhile = true,
                             .wave_products_per_cycle = is_wide ? 4096.0 : 2048.0,
                             .shared_bytes_per_cycle = is_wide ? 256.0 : 128.0,
                             // With 256 sums, LLVM has no spare register, and copies them on every trip.
                             .most_wave_sums = row.registers_per_simd == 512 ? 128 * 64 : 64 * 64,
                             // WMMA's fragments are larger than MFMA's.
                             .most_split_sums = is_rdna ? 32 * 32 : 64 * 32},
          // On RDNA, taking two loses as many instructions to unpaired FMAs as it saves.
          .steady_ring_trips = is_rdna ? 1 : 2,
          .shuns_bank_conflicts = true};
}

}  // namespace

std::optional<Machine> find_machine(std::string_view name) {
  const bool may_flush = name.ends_with(flush_feature);
  if (may_flush) name.remove_suffix(flush_feature.size());
  const Architecture* row = find_row(architectures, name);
  if (!row || (may_flush && name != "gfx90a")) return std::nullopt;
  const bool is_rdna = row->wave_size == 32;
  Machine machine{.name = std::string(name), .vendor = Vendor::amd, .wave_size = row->wave_size};
  machine.wants_schedule_fences = true;
  machine.lone_waves_count_as_blocks = false;
  machine.costs = costs(*row);
  machine.max_block = {1024, 1024, 1024};
  machine.max_grid[0] = (int64_t{1} << 32) / machine.max_threads - 1;  // a dispatch counts threads in 32 bits
  machine.max_registers = is_rdna ? 256 : row->registers_per_simd;
  machine.processors = row->processors;
  machine.waves_per_scheduler = row->waves_per_simd;
  machine.registers_per_scheduler = row->registers_per_simd;
  machine.register_granule = row->register_granule;
  machine.blocks_per_processor = is_rdna ? 32 : 16;  // the hardware's barriers
  machine.shared_per_processor = int64_t{row->lds_kib} * 1024;
  machine.shared_granule = row->lds_granule;
  machine.max_shared_bytes = machine.shared_per_processor / (is_rdna ? 2 : 1);
  machine.bank_model = bank_model(*row);
  machine.sector_bytes = 64;
  machine.line_bytes = row->line_bytes;
  machine.flops = row->teraflops * 1e12;
  machine.chiplets = name == "gfx942" || name == "gfx950" ? 8 : 1;
  // The peak takes two FMAs in each slot, packed from gfx90a on and dual-issued from gfx11 on.
  const bool is_paired =
      row->registers_per_simd == 512 || name.starts_with("gfx11") || name.starts_with("gfx12");
  machine.issue_slots_per_second = machine.flops / (is_paired ? 4 : 2) / machine.wave_size;
  machine.f64_flops = machine.flops / row->f32_per_f64;
  machine.matrix_flops = row->matrix_teraflops * 1e12;
  if (name == "gfx90a" && !may_flush) {
    machine.matrix_flops = machine.flops;
    machine.flushing_target = "rocm:" + std::string(name) + std::string(flush_feature);
  }
  machine.bytes_per_second = row->gigabytes_per_second * 1e9;
  machine.matrix_instructions = matrix_instructions(name, may_flush);
  return machine;
}

std::vector<std::string> machine_names() { return row_names(architectures); }

}  // namespace lanewise::targets::rocm
