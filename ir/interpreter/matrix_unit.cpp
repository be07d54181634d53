#include "ir/interpreter/matrix_unit.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/support/subnormals.h"

namespace lanewise::ir::interpreter {
namespace {

/// Adds to `total` the products of two rows of k elements.
Value dot(const MatrixShape& shape, Value total, const Value* a, const Value* b) {
  if (total.poisoned()) return total;
  const auto seen = [&](double value, DType type) {
    return shape.flushes_subnormals ? flush_subnormal(value, type) : value;
  };
  double real = seen(total.real(), f32);
  for (int k = 0; k < shape.k; ++k) {
    if (a[k].poisoned() || b[k].poisoned()) return a[k].poisoned() ? a[k] : b[k];
    if (shape.a.type == i8) {
      total.bits += a[k].bits * b[k].bits;
    } else {
      real += shape.rounds_to_tf32() ? round_to_tf32(a[k].real()) * round_to_tf32(b[k].real())
                                     : seen(a[k].real(), shape.a.type) * seen(b[k].real(), shape.a.type);
    }
  }
  if (shape.c.type == f64) return Value::of({.real = real}, f64);
  return shape.a.type == i8 ? Value{static_cast<int32_t>(total.bits)}
                            : Value::of({.real = seen(static_cast<float>(real), f32)}, f32);
}

/// `total(lane, slot)` is an accumulator of the wave whose first thread is `first` in the instruction's
/// scope.
template <class Total>
void multiply(const MatrixShape& shape, const std::vector<Value>& a, const std::vector<Value>& b, int first,
              int lanes, const Total& total) {
  for (int lane = 0; lane < lanes; ++lane) {
    for (int slot = 0; slot < shape.c.fragment.slots(); ++slot) {
      const auto [m, n] = shape.c.fragment.element(first + lane, slot);
      total(lane, slot) = dot(shape, total(lane, slot), &a[m * shape.k], &b[n * shape.k]);
    }
  }
}

/// The rows that one wave holds.
std::vector<Value> collect(const Fragment& fragment, int rows, int depth, int first,
                           std::span<Value* const> frames, std::span<const Slot> slots) {
  std::vector<Value> matrix(static_cast<size_t>(rows) * depth);
  for (int lane = 0; lane < std::ssize(frames); ++lane) {
    for (int slot = 0; slot < fragment.slots(); ++slot) {
      const auto [row, k] = fragment.element(first + lane, slot);
      matrix[row * depth + k] = frames[lane][slots[slot]];
    }
  }
  return matrix;
}

int number_in_warpgroup(uint32_t thread, size_t lanes) {
  return static_cast<int>(thread % (waves_per_warpgroup * lanes));
}

}  // namespace

std::vector<Value> MatrixUnit::read_swizzled(const Expr& start, int64_t offset, bool transposed, int rows,
                                             int depth, uint32_t thread, int64_t copies_before) {
  const Place& place = dispatch_.place_of(start);
  const TmaSwizzle swizzle = tma_swizzle_of(start->buffer);
  const int64_t size = start->type.bytes();
  std::vector<Value> matrix;
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < depth; ++k) {
      const int64_t element =
          swizzle.locate(offset * size, transposed ? k : row, (transposed ? row : k) * size) / size;
      Memory::check(place, element, 1, false);
      if (tma_.last_copy_to(start->buffer, element) > copies_before)
        throw Fault{
            fmt::format("race on {}: it is overwritten before the wait for an instruction that reads it",
                        place.buffer->name)};
      matrix.push_back(memory_.read(place, element, thread));
    }
  }
  return matrix;
}

std::vector<Value> MatrixUnit::first_operand(const Instruction& in, const MatrixShape& shape,
                                             std::span<Value* const> frames, uint32_t first) const {
  return collect(shape.a.fragment, shape.m, shape.k, number_in_warpgroup(first, frames.size()), frames,
                 dispatch_.code.list_of(in).subspan(shape.c.fragment.slots()));
}

/// Until the wait, the unit has the accumulators, and the registers mean nothing.
void MatrixUnit::issue(const Instruction& in, const MatrixShape& shape, std::span<Value* const> frames,
                       uint32_t first) {
  Wave& wave = waves_[first];
  const std::span<const Slot> slots = dispatch_.code.list_of(in),
                              totals = slots.first(shape.c.fragment.slots());
  Multiply& started = wave.running.emplace_back(Multiply{
      &in, 0, memory_.defined(frames[0][slots.back()], "an address"), wave.open_group, tma_.copies()});
  if (shape.a.is_in_registers()) {
    started.a_in_registers = first_operand(in, shape, frames, first);
  } else {
    started.a = memory_.defined(frames[0][slots[totals.size()]], "an address");
  }
  std::vector<Value>& held = wave.held[totals[0]];
  if (!held.empty()) return;
  for (Value* frame : frames) {
    for (const Slot slot : totals) held.push_back(std::exchange(frame[slot], fresh_registers_[slot]));
  }
}

void MatrixUnit::wait(int pending, std::span<Value* const> frames, uint32_t first) {
  Wave& wave = waves_[first];
  const auto lanes = static_cast<int>(frames.size());
  while (!wave.running.empty() && wave.running.front().group < wave.open_group - pending) {
    const Multiply oldest = wave.running.front();
    wave.running.pop_front();
    const MatrixMultiply& statement = *as<MatrixMultiply>(dispatch_.code.source_of(*oldest.in).statement);
    const MatrixShape& shape = *statement.instruction;
    const Slot start = dispatch_.code.list_of(*oldest.in)[0];
    const int slots = shape.c.fragment.slots();
    std::vector<Value>& held = wave.held.at(start);
    const auto same_bits = [](const Value& x, const Value& y) { return x.bits == y.bits; };
    if (shape.a.is_in_registers() &&
        !std::ranges::equal(oldest.a_in_registers, first_operand(*oldest.in, shape, frames, first),
                            same_bits))
      throw Fault{"race on registers: they are overwritten before the wait for a wgmma that reads them"};
    multiply(shape,
             shape.a.is_in_registers() ? oldest.a_in_registers
                                       : read_swizzled(statement.a[0], oldest.a, statement.a_transposed,
                                                       shape.m, shape.k, first, oldest.copies_before),
             read_swizzled(statement.b[0], oldest.b, statement.b_transposed, shape.n, shape.k, first,
                           oldest.copies_before),
             number_in_warpgroup(first, lanes), lanes,
             [&](int lane, int slot) -> Value& { return held[lane * slots + slot]; });
    if (std::ranges::any_of(wave.running, [&](const Multiply& later) {
          return dispatch_.code.list_of(*later.in)[0] == start;
        }))
      continue;
    for (int lane = 0; lane < lanes; ++lane)
      std::copy_n(&held[static_cast<size_t>(lane) * slots], slots, frames[lane] + start);
    held.clear();
  }
  ++events_;
}

void MatrixUnit::run(const Instruction& in, std::span<Value* const> frames, uint32_t first) {
  if (const auto* sync = as<WgmmaSync>(dispatch_.code.source_of(in).statement)) {
    if (sync->step == WgmmaSync::Step::commit) ++waves_[first].open_group;
    if (sync->step == WgmmaSync::Step::wait) wait(sync->pending, frames, first);
    return;
  }
  const MatrixShape& shape = *as<MatrixMultiply>(dispatch_.code.source_of(in).statement)->instruction;
  if (shape.completion == MatrixShape::Completion::after_wait) return issue(in, shape, frames, first);
  const std::span<const Slot> totals = dispatch_.code.list_of(in),
                              a = totals.subspan(shape.c.fragment.slots()),
                              b = a.subspan(shape.a.fragment.slots());
  multiply(shape, collect(shape.a.fragment, shape.m, shape.k, 0, frames, a),
           collect(shape.b.fragment, shape.n, shape.k, 0, frames, b), 0, static_cast<int>(frames.size()),
           [&](int lane, int slot) -> Value& { return frames[lane][totals[slot]]; });
}

}  // namespace lanewise::ir::interpreter
