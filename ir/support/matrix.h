#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "ir/support/type.h"

// Matrix instructions as plain data, which lowering, the interpreter and the host all read.
namespace lanewise {

/// How matrix instructions may treat f32 operands: as they are, rounded to 11 bits, or as sums of three bf16.
enum class Precision : uint8_t { exact, tf32, split };

constexpr std::string_view name_of(Precision precision) {
  return precision == Precision::exact ? "exact" : precision == Precision::tf32 ? "tf32" : "split";
}

namespace ir {

/// The threads that run a statement together.
enum class Scope : uint8_t { thread, wave, warpgroup, block };

inline constexpr int waves_per_warpgroup = 4;

/// Which element of a matrix each thread holds in each of its slots. Both numbers are read as digits, lowest
/// first, and each digit moves the element by a fixed step.
struct Fragment {
  struct Digit {
    int count = 1, row = 0, column = 0;
  };
  std::array<Digit, 4> thread_digits, slot_digits;

  [[nodiscard]] constexpr int slots() const {
    int count = 1;
    for (const Digit& digit : slot_digits) count *= digit.count;
    return count;
  }

  /// The row and the column, for integers or for index expressions.
  template <class Index>
  [[nodiscard]] std::pair<Index, Index> element(Index thread, Index slot) const {
    Index row = 0, column = 0;
    const auto move = [&](const Digit& digit, Index& rest) {
      row = row + rest % digit.count * digit.row;
      column = column + rest % digit.count * digit.column;
      rest = rest / digit.count;
    };
    for (const Digit& digit : thread_digits) move(digit, thread);
    for (const Digit& digit : slot_digits) move(digit, slot);
    return {row, column};
  }
};

/// The layout in which TMA writes a shared tile and wgmma reads it: the 32-, 64- or 128-byte swizzle. The
/// tile is cut into panels of that width, each with all of its rows. The 16-byte chunks of a panel's row are
/// permuted by xor, so that eight rows never share a bank.
struct TmaSwizzle {
  int64_t row_bytes = 0;
  int64_t bytes = 0;  // of one panel

  /// Where a byte lies that would be at `plain` without the permutation.
  [[nodiscard]] constexpr int64_t swizzled(int64_t plain) const {
    return plain ^ (plain / 128 % (row_bytes / 16) * 16);
  }
  /// The same for the byte that is `row` rows and `byte` bytes on from `start`.
  [[nodiscard]] constexpr int64_t locate(int64_t start, int64_t row, int64_t byte) const {
    return swizzled(start + byte / row_bytes * bytes + row * row_bytes + byte % row_bytes);
  }
};

enum class MbarrierAction : uint8_t {
  init,    // a phase ends after `value` arrivals
  arrive,  // and the phase also awaits `value` bytes from TMA (expect_tx)
  wait,    // until the phase is not `value`
};

struct MatrixOperand {
  enum class Place : uint8_t { registers, shared };

  DType type = f16;
  Place place = Place::registers;
  Fragment fragment;           // in registers; in shared memory, it has TMA's swizzle
  bool may_transpose = false;  // in shared memory, k may run across the tile's rows

  [[nodiscard]] constexpr bool is_in_registers() const { return place == Place::registers; }
};

/// c[m, n] += a[m, k] * b[n, k], in one instruction.
struct MatrixShape {
  /// When its result can be read: at once, or after a WgmmaSync has waited for it.
  enum class Completion : uint8_t { immediate, after_wait };

  int m = 0, n = 0, k = 0;
  MatrixOperand a, b, c;
  Scope issuer = Scope::wave;
  Completion completion = Completion::immediate;
  bool flushes_subnormals = false;  // of its operands and its results
  int most_terms = 0;               // if not 0, it keeps too few bits to add up more of them
  bool is_exact_f32 = false;        // any other instruction on f32 first rounds its factors to tf32

  [[nodiscard]] constexpr bool rounds_to_tf32() const { return a.type == f32 && !is_exact_f32; }
};

/// The type in which instructions add up products of `factor`.
constexpr DType sum_type_of(DType factor) { return factor == i8 ? i32 : factor == f64 ? f64 : f32; }
/// Registers pass to an instruction 32 bits at a time, or an f64 at a time.
constexpr int lanes_in_word(DType type) { return type == f64 ? 1 : 4 / size_of(type); }

/// The nearest number with 11 significant bits, ties away from zero.
double round_to_tf32(double value);

}  // namespace ir

struct MatrixInstruction : ir::MatrixShape {
  std::string name;  // as its back end knows it
};

}  // namespace lanewise
