#include "targets/host/driver/units.h"

#include <cstddef>
#include <vector>

#include "ir/support/scalar.h"
#include "ir/support/subnormals.h"

namespace lanewise::targets::host {
namespace {

struct Operands {
  void* totals;
  std::array<const void*, 2> factors;
};

/// Of the wave that is running. Its lanes are its threads along x.
thread_local std::array<Operands, 64> offered;
thread_local int32_t lanes_offered;

void join_wave(Thread* thread) { thread->shuffle(thread, 0, 0); }

double read(const Multiply& multiply, const void* base, int64_t byte) {
  const auto type = static_cast<DType>(multiply.type);
  const ir::Scalar value = ir::read_scalar(type, static_cast<const std::byte*>(base) + byte);
  if (type == i8) return static_cast<double>(value.integer);
  return type == f32 && multiply.is_exact_f32 == 0 ? ir::round_to_tf32(value.real) : value.real;
}

/// What the instruction takes a number of `type` for.
double seen(const Multiply& multiply, double value, DType type) {
  return multiply.flushes_subnormals != 0 ? ir::flush_subnormal(value, type) : value;
}

/// The number of a wave's first thread among those that issue the instruction. Only a warpgroup's
/// instructions read shared memory.
int first_thread(const Thread& thread, const Multiply& multiply) {
  return multiply.factors[1].swizzle.bytes == 0 ? 0 : thread.thread_id[1] * lanes_offered;
}

std::vector<double> factor_of(const Thread& thread, const Multiply& multiply, size_t which) {
  const auto& [swizzle, fragment, rows, transposed] = multiply.factors[which];
  const auto type = static_cast<DType>(multiply.type);
  const int64_t size = size_of(type);
  std::vector<double> matrix(static_cast<size_t>(rows) * multiply.depth);
  if (swizzle.bytes == 0) {
    for (int lane = 0; lane < lanes_offered; ++lane) {
      for (int slot = 0; slot < fragment.slots(); ++slot) {
        const auto [row, k] = fragment.element(first_thread(thread, multiply) + lane, slot);
        matrix[row * multiply.depth + k] =
            seen(multiply, read(multiply, offered[lane].factors[which], slot * size), type);
      }
    }
    return matrix;
  }
  const int64_t start =
      static_cast<const std::byte*>(offered[0].factors[which]) - static_cast<const std::byte*>(thread.shared);
  for (int n = 0; n < std::ssize(matrix); ++n) {
    const int row = n / multiply.depth, k = n % multiply.depth;
    matrix[n] =
        read(multiply, thread.shared,
             transposed != 0 ? swizzle.locate(start, k, row * size) : swizzle.locate(start, row, k * size));
  }
  return matrix;
}

/// The first lane does the whole wave's work, while the others are still paused.
void multiply(Thread* thread, const Multiply* description, void* totals, const void* a, const void* b) {
  offered[thread->thread_id[0]] = {totals, {a, b}};
  lanes_offered = thread->thread_id[0] + 1;
  join_wave(thread);
  if (thread->thread_id[0] == 0) {
    const std::vector<double> left = factor_of(*thread, *description, 0),
                              right = factor_of(*thread, *description, 1);
    const int first = first_thread(*thread, *description), depth = description->depth;
    for (int lane = 0; lane < lanes_offered; ++lane) {
      for (int slot = 0; slot < description->totals.slots(); ++slot) {
        const auto [m, n] = description->totals.element(first + lane, slot);
        double sum = 0;
        for (int k = 0; k < depth; ++k) sum += left[m * depth + k] * right[n * depth + k];
        if (static_cast<DType>(description->type) == i8) {
          static_cast<uint32_t*>(offered[lane].totals)[slot] += static_cast<int32_t>(sum);
        } else if (static_cast<DType>(description->type) == f64) {
          static_cast<double*>(offered[lane].totals)[slot] += sum;
        } else {
          float& total = static_cast<float*>(offered[lane].totals)[slot];
          total = static_cast<float>(seen(*description, total, f32) + sum);
          total = static_cast<float>(seen(*description, total, f32));
        }
      }
    }
  }
}

struct MbarrierState {
  int16_t count, missing;
  int32_t phase;
};

/// A copy ends before its thread pauses, so there are no bytes to count.
void mbarrier(Thread* thread, int32_t action, void* place, int32_t value) {
  auto& state = *static_cast<MbarrierState*>(place);
  switch (static_cast<ir::MbarrierAction>(action)) {
    case ir::MbarrierAction::init:
      state = {static_cast<int16_t>(value), static_cast<int16_t>(value), 0};
      break;
    case ir::MbarrierAction::arrive:
      if (--state.missing == 0) state = {state.count, state.count, 1 - state.phase};
      break;
    case ir::MbarrierAction::wait:
      while (state.phase == value) thread->barrier(thread);
      break;
  }
}

/// Threads that wait for each other, and whether any of them has a condition that holds.
struct Meeting {
  int32_t arrived = 0;
  uint32_t round = 0;
  bool so_far = false, outcome = false;

  bool attend(Thread* thread, int32_t threads, bool condition) {
    const uint32_t own_round = round;
    so_far |= condition;
    if (++arrived == threads) *this = {.round = round + 1, .outcome = so_far};
    // All lanes must leave together, so none looks before the last has arrived.
    join_wave(thread);
    while (round == own_round) thread->barrier(thread);
    const bool seen = outcome;
    join_wave(thread);
    return seen;
  }
};

constexpr int32_t most_warpgroups = 8, warpgroup_threads = 128;
thread_local Meeting block_meeting;
thread_local std::array<Meeting, most_warpgroups> warpgroup_meetings;

void barrier(Thread* thread, int32_t threads) { block_meeting.attend(thread, threads, false); }

void vote(Thread* thread, int32_t* condition) {
  *condition =
      warpgroup_meetings[thread->thread_id[2]].attend(thread, warpgroup_threads, *condition != 0) ? 1 : 0;
}

}  // namespace

const Units fiber_units = {multiply, mbarrier, barrier, vote};

void reset_units() {
  block_meeting = {};
  warpgroup_meetings = {};
}

}  // namespace lanewise::targets::host
