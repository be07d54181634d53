#pragma once

#include <cstdint>

namespace lanewise {

/// The numbers that come from timings and from compiled code, not from a data sheet. They only steer choices
/// among schedules that give the same answer. The defaults are fitted to an H100; each back end's
/// machines.cpp says where its own differ.
struct CostTable {
  double memory_latency = 2400;  // cycles, under load

  /// Products by ordinary arithmetic, in cycles of one scheduler.
  struct Contraction {
    double per_operation = 1.15;
    double per_shared_read = 2.5;
    double shared_read_queue = 10;  // for each read, where all schedulers wait for shared memory
    // To copy one element into shared memory.
    double vector_copy = 3, scalar_copy = 7, kept_filter_copy = 6, transposed_filter_copy = 24;
    double lone_block_stall = 1.6;  // a factor on scalar copies, with no other block to run meanwhile
    double per_stored_sum = 3;
    double cache_bytes_per_cycle = 24;
    double block_start_and_end = 2500;
    double split_k_launch = 5000, split_k_bytes_per_cycle = 16;
    double address_registers = 32, window_registers = 24;
    int64_t most_sums = 32;                   // registers of one thread
    int64_t most_ring_bytes = 100 << 10;      // leaves room for a second block
    bool covers_rows_with_any_count = false;  // a thread may take 10, 12 or 14 elements along a window
  } contraction;

  /// Products by matrix instructions, in cycles of one processor.
  struct MatrixProduct {
    bool is_worthwhile = false;  // false where the instructions are only imitated
    double wave_products_per_cycle = 2048, warpgroup_products_per_cycle = 4096;  // of 16-bit operands
    double shared_bytes_per_cycle = 128, cache_bytes_per_cycle = 40;
    double block_start_and_end = 1000, stored_sums_per_cycle = 16;
    double split_k_launch = 8000;
    double unpacked_per_cycle = 16;  // elements of an operand that threads compute
    int64_t most_wave_sums = 64 * 64;
    int64_t most_split_sums = 64 * 32;  // of one wave, under Precision::split
  } matrix_product;

  struct Reduction {
    int64_t threads_to_fill_processor = 1024;
    int64_t cached_row_bytes = 160 << 10;  // the longest row that one processor's cache keeps between passes
  } reduction;

  struct Stencil {
    int64_t most_window_bytes = 144 * 4;  // of one thread's registers
  } stencil;

  /// If not 0, the main loop over a ring of two buffers takes so many trips at a time, and leaves its last
  /// ones to a loop of their own.
  int steady_ring_trips = 0;
  /// Any bank conflict is worth avoiding, even by narrower accesses. Otherwise a rare one may buy wider
  /// loads.
  bool shuns_bank_conflicts = false;
  /// The assembler pins sums to the aligned registers of a vector store, in the banks of their operands.
  bool pins_stored_registers = false;
};

}  // namespace lanewise
