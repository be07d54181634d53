#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "ir/support/matrix.h"

// What a compiled host kernel and the driver agree on. Saved kernels depend on it.
namespace lanewise::targets::host {

struct Thread;

/// An ir::MatrixMultiply.
struct Multiply {
  struct Factor {
    ir::TmaSwizzle swizzle;  // empty if it is in registers
    ir::Fragment fragment;
    int32_t rows, transposed;
  };
  std::array<Factor, 2> factors;
  ir::Fragment totals;
  int32_t depth;
  int16_t type;
  int8_t flushes_subnormals, is_exact_f32;
};
static_assert(std::has_unique_object_representations_v<Multiply>, "kernels hold its bytes");

/// What stands in for matrix units, and for the barriers that go with them.
struct Units {
  void (*multiply)(Thread*, const Multiply*, void* totals, const void* a, const void* b);
  void (*mbarrier)(Thread*, int32_t action, void* place, int32_t value);
  void (*barrier)(Thread*, int32_t threads);
  void (*vote)(Thread*, int32_t* condition);
};

/// One GPU thread, as its kernel sees it.
struct Thread {
  int32_t block_id[3];
  int32_t thread_id[3];
  void* shared;
  void (*barrier)(Thread*);
  uint32_t (*shuffle)(Thread*, uint32_t word, int32_t source_lane);
  const Units* units;
  void* fiber;  // the driver's own
};

/// A long loop calls it now and then, so that the driver can leave the kernel. An image with such loops
/// exports a variable of this type, named `poll_name`, which is null until the driver sets it.
using Poll = void (*)(Thread*);
inline constexpr const char* poll_name = "lanewise.poll";

/// The image exports one for each launch, named `entry_prefix` and then the launch's name.
struct Entry {
  void (*kernel)(void* const* arguments, Thread*);
  int64_t block[3];
  int64_t wave_size;
  int64_t shared_bytes;
  int64_t has_collectives;
  int64_t needs_fma;
};

/// Every exact FMA is a library call without these instructions, so they are used where the CPU has them.
inline bool cpu_has_optional_fma() {
#ifdef __x86_64__
  return __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

inline constexpr const char* entry_prefix = "lanewise.entry.";
/// The most stack that a kernel's own frame may take.
inline constexpr int64_t frame_limit = int64_t{192} * 1024;

}  // namespace lanewise::targets::host
