#include "ir/interpreter/executor.h"

#include <fmt/format.h>

#include <cmath>

#include "ir/printer.h"
#include "ir/support/interrupt.h"

namespace lanewise::ir::interpreter {
namespace {

constexpr uint64_t trips_between_checks = 256;

Value single(float value) { return {std::bit_cast<int64_t>(static_cast<double>(value))}; }
float single(const Value& value) { return static_cast<float>(value.real()); }

/// `result`, unless an operand is poison.
Value unless_poisoned(Value result, const Value& a, const Value& b) {
  return a.poisoned() ? a : b.poisoned() ? b : result;
}

std::string shown(Value value, DType type) {
  if (value.poisoned()) return "<undefined>";
  if (is_float(type)) return fmt::format("{:.{}g}", value.real(), type == f64 ? 17 : 9);
  return type == u64 ? std::to_string(static_cast<uint64_t>(value.bits)) : std::to_string(value.bits);
}

class Executor {
 public:
  Executor(const Dispatch& dispatch, Memory& memory, TmaUnit& tma)
      : dispatch_(dispatch), code_(dispatch.code), memory_(memory), tma_(tma) {}

  /// Sums and products of f32, most of any run, skip `apply`.
  void run(Thread& thread) {
    Value* const frame = thread.frame;
    const Instruction* const instructions = code_.instructions.data();
    const bool tries_again = thread.position > 0 && instructions[thread.position - 1].opcode == Opcode::tma;
    for (int32_t next = thread.position - (tries_again ? 1 : 0);;) {
      const Instruction& in = instructions[next];
      thread.position = ++next;
      Value& result = frame[in.result];
      const Value &a = frame[in.a], &b = frame[in.b];
      switch (in.opcode) {
        case Opcode::move:
          result = a;
          break;
        case Opcode::add_f32:
          result = unless_poisoned(single(single(a) + single(b)), a, b);
          break;
        case Opcode::mul_f32:
          result = unless_poisoned(single(single(a) * single(b)), a, b);
          break;
        case Opcode::fma_f32: {
          const Value& c = frame[in.c];
          result =
              c.poisoned() ? c : unless_poisoned(single(std::fma(single(a), single(b), single(c))), a, b);
          break;
        }
        case Opcode::index_less:
          result = unless_poisoned({a.bits < b.bits ? 1 : 0}, a, b);
          break;
        case Opcode::affine:
          result = affine(in, frame);
          break;
        case Opcode::logical: {
          const int64_t decisive = in.op == Op::Or ? 1 : 0;
          const bool decided = (!a.poisoned() && a.bits == decisive) || (!b.poisoned() && b.bits == decisive);
          result = decided ? Value{decisive} : unless_poisoned({1 - decisive}, a, b);
          break;
        }
        case Opcode::select:
          result = a.poisoned() ? a : a.bits != 0 ? b : frame[in.c];
          break;
        case Opcode::apply:
          result = apply(in, frame);
          break;
        case Opcode::load:
          load(in, thread);
          break;
        case Opcode::store:
        case Opcode::async_store:
          store(in, thread);
          break;
        case Opcode::atomic:
          result = atomic(in, thread);
          break;
        case Opcode::async_commit:
          ++thread.open_group;
          break;
        case Opcode::async_wait:
          wait(in.extra, thread);
          break;
        case Opcode::jump:
          next = in.extra;
          break;
        case Opcode::jump_unless:
          if (memory_.defined(a, "a branch") == 0) next = in.extra;
          break;
        case Opcode::loop_enter:
          result = {};
          if (memory_.defined(a, "a loop's extent") <= 0) next = in.extra;
          break;
        case Opcode::loop_repeat:
          if (++result.bits < a.bits) next = in.extra;
          if (++trips_ % trips_between_checks == 0) InterruptScope::check();
          break;
        case Opcode::print:
          print(in, thread);
          break;
        case Opcode::tma:
          if (!tma_.run(in, frame, thread.id)) return;
          break;
        case Opcode::barrier:
        case Opcode::vote:
        case Opcode::finish:
          thread.is_parked = true;
          return;
        case Opcode::shuffle:
        case Opcode::matrix_unit:
          return;
      }
    }
  }

 private:
  void check_index(int64_t index, const Instruction& in) const {
    if (dispatch_.launch.index_bits == 64 || index == static_cast<int32_t>(index)) return;
    throw Fault{fmt::format("the index {} overflows 32 bits: it, or a part of it, is {}",
                            to_string(code_.source_of(in).expr), index)};
  }

  [[nodiscard]] Value affine(const Instruction& in, const Value* frame) const {
    // The largest and the smallest partial sums. They wrap only in a launch with 64-bit indices.
    std::array<uint64_t, 2> sums{};
    const auto add = [&](int64_t term) { sums[term < 0 ? 1 : 0] += term; };
    add(frame[in.c].bits);
    for (const auto& [slot, coefficient] : std::span(code_.terms).subspan(in.extra, in.count)) {
      if (frame[slot].poisoned()) return frame[slot];
      add(static_cast<int64_t>(static_cast<uint64_t>(frame[slot].bits) * coefficient));
    }
    for (const uint64_t sum : sums) check_index(static_cast<int64_t>(sum), in);
    return {static_cast<int64_t>(sums[0] + sums[1])};
  }

  [[nodiscard]] Value apply(const Instruction& in, const Value* frame) const {
    std::array<Scalar, 3> operands;
    const std::array slots = {in.a, in.b, in.c};
    for (int n = 0; n < in.count; ++n) {
      if (frame[slots[n]].poisoned()) return frame[slots[n]];
      operands[n] = frame[slots[n]].scalar();
    }
    const Scalar result = ir::apply(in.op, in.type, in.operand_type, std::span(operands).first(in.count));
    if (in.type == DType::index) check_index(result.integer, in);
    return Value::of(result, in.type);
  }

  [[nodiscard]] int64_t address(const Instruction& in, const Value* frame) const {
    const Place& place = *dispatch_.places[in.c];
    if (frame[in.a].poisoned()) memory_.defined(frame[in.a], "an index into " + place.buffer->name);
    Memory::check(place, frame[in.a].bits, in.count, in.opcode != Opcode::load);
    return frame[in.a].bits;
  }

  void load(const Instruction& in, const Thread& thread) {
    const std::span results = code_.list_of(in);
    const Value predicate = thread.frame[in.b];
    if (predicate.poisoned() || predicate.bits == 0) {
      for (const Slot slot : results) thread.frame[slot] = predicate;  // false has the bits of every zero
      return;
    }
    int64_t offset = address(in, thread.frame);
    for (const Slot slot : results) {
      thread.frame[slot] = memory_.read(*dispatch_.places[in.c], offset++, thread.id);
    }
  }

  void store(const Instruction& in, Thread& thread) {
    if (memory_.defined(thread.frame[in.b], "whether a write happens") == 0) return;
    const Place& place = *dispatch_.places[in.c];
    int64_t offset = address(in, thread.frame);
    for (const Slot slot : code_.list_of(in)) {
      if (in.opcode == Opcode::store) {
        memory_.write(place, offset, thread.frame[slot], thread.id);
      } else {
        memory_.begin_copy(place, offset, thread.id);
        thread.copies.push_back({&place, offset, thread.frame[slot], thread.open_group});
      }
      ++offset;
    }
  }

  /// Blocks run in turn, so what no earlier one has stored would be awaited for ever.
  Value atomic(const Instruction& in, const Thread& thread) {
    if (memory_.defined(thread.frame[in.b], "whether an atomic access happens") == 0) return {};
    const Place& place = *dispatch_.places[in.c];
    const AtomicOp op = as<Atomic>(code_.source_of(in).statement)->op;
    const int64_t offset = address(in, thread.frame);
    const DType stored = place.buffer->dtype;
    const auto as_type = [](DType to, DType from, Scalar value) {
      return ir::apply(Op::Bitcast, to, from, {&value, 1});
    };
    const Value found = memory_.read_atomically(place, offset, thread.id);
    memory_.defined(found, "an atomic access");
    const std::array operands = {as_type(in.type, stored, found.scalar()),
                                 Scalar{memory_.defined(thread.frame[in.extra], "an atomic access")}};
    if (op == AtomicOp::await && operands[0].integer == 0) {
      throw Fault{fmt::format("deadlock: it waits for {}[{}], which no block that started earlier stores",
                              place.buffer->name, offset)};
    }
    if (op < AtomicOp::store) return {operands[0].integer};
    const Op combine = op == AtomicOp::add ? Op::Add : op == AtomicOp::minimum ? Op::Min : Op::Max;
    const Scalar next = op == AtomicOp::store ? operands[1] : ir::apply(combine, in.type, in.type, operands);
    memory_.write_atomically(place, offset, Value::of(as_type(stored, in.type, next), stored), thread.id);
    return {operands[0].integer};
  }

  void wait(int pending, Thread& thread) {
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group < thread.open_group - pending; ++copy) {
      memory_.complete_copy(*copy->place, copy->offset, copy->value, thread.id);
    }
    thread.copies.erase(thread.copies.begin(), copy);
  }

  void print(const Instruction& in, const Thread& thread) const {
    const Print& statement = *as<Print>(code_.source_of(in).statement);
    std::string line = statement.text;
    for (int n = 0; n < in.count; ++n) {
      line += ' ' + shown(thread.frame[code_.list_of(in)[n]], statement.values[n]->dtype());
    }
    dispatch_.print(line);
  }

  const Dispatch& dispatch_;
  const Code& code_;
  Memory& memory_;
  TmaUnit& tma_;
  uint64_t trips_ = 0;
};

}  // namespace

void run_until_pause(Thread& thread, const Dispatch& dispatch, Memory& memory, TmaUnit& tma) {
  Executor(dispatch, memory, tma).run(thread);
}

}  // namespace lanewise::ir::interpreter
