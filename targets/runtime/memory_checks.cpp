#include "targets/runtime/memory_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "targets/runtime/overlap.h"
#include "targets/runtime/saturating.h"
#include "targets/runtime/scratch.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {
namespace {

using Role = ArgumentInfo::Role;

// Far beyond any memory, and small enough that sums of a few offsets cannot overflow.
constexpr int64_t most_bytes = int64_t{1} << 59;
constexpr int64_t vector_bytes = 16;

/// The bytes [low, high) of `allocation` hold an array, whose first element is at `origin`.
struct Footprint {
  const void* allocation;
  int64_t low, high, origin;
};

std::string describe(const ArrayView& array) {
  return fmt::format("shape {} and strides {}", to_string(array.extents()),
                     to_string(std::span(array.strides).first(array.rank)));
}

/// The offsets, from the first element, of the lowest byte and of the one past the highest.
std::pair<int64_t, int64_t> reach(const ArrayView& array, int64_t width) {
  int64_t low = 0, high = width;
  for (int d = 0; d < array.rank; ++d) {
    const int64_t span =
        saturating_multiply(saturating_multiply(array.strides[d], array.shape[d] - 1), width);
    int64_t& end = span < 0 ? low : high;
    end = saturating_add(end, span);
  }
  return {low, high};
}

Footprint check_array(const Contract& contract, size_t n, const ArrayView& array, const Driver& driver,
                      Arrangement& arrangement) {
  const bool is_output = contract.arguments[n].role == Role::output;
  if (is_output && array.read_only) refuse(contract, n, "expected a writable output, got a read-only array");
  const int64_t count = array.size();
  if (count == 0) return {};
  if (array.data == nullptr) refuse(contract, n, "expected memory for its elements, got a null pointer");

  const int64_t width = size_of(array.dtype);
  const bool contiguous = array.is_contiguous();
  const auto [low, high] =
      contiguous ? std::pair(int64_t{0}, saturating_multiply(count, width)) : reach(array, width);
  if (count < 0 || count > most_bytes || low < -most_bytes || high > most_bytes ||
      array.byte_offset < -most_bytes || array.byte_offset > most_bytes) {
    refuse(contract, n, fmt::format("expected an array that memory can hold, got {}", describe(array)));
  }

  const Place place = driver.locate(array);
  if (place.is_foreign)
    refuse(contract, n, "expected a buffer of the queue's OpenCL context, got something else");
  if (is_output && place.read_only) refuse(contract, n, "expected a writable output, got a read-only buffer");
  arrangement.has_write_only |= place.write_only;
  if (place.capacity >= 0 && (array.byte_offset + low < 0 || array.byte_offset + high > place.capacity)) {
    refuse(contract, n,
           fmt::format("expected elements within its buffer of {} bytes, got bytes {} to {}", place.capacity,
                       array.byte_offset + low, array.byte_offset + high));
  }
  if ((place.address & (width - 1)) != 0) arrangement.misaligned = static_cast<int>(n);
  if (place.address % vector_bytes != 0 || place.needs_offset) arrangement.aligned = false;
  if (!contiguous || !arrangement.aligned) arrangement.packed = false;

  if (is_output && !contiguous && self_overlap(array) != Overlap::no) {
    refuse(contract, n,
           fmt::format("expected an output whose elements do not overlap, got {}", describe(array)));
  }
  return {place.allocation, place.address + low, place.address + high, place.address};
}

bool same_layout(const ArrayView& a, const ArrayView& b) {
  if (a.rank != b.rank || size_of(a.dtype) != size_of(b.dtype)) return false;
  for (int d = 0; d < a.rank; ++d) {
    if (a.shape[d] != b.shape[d] || (a.shape[d] > 1 && a.strides[d] != b.strides[d])) return false;
  }
  return true;
}

/// For an output and another argument whose footprints meet.
void check_pair(const Contract& contract, CallArguments arguments, const Footprint* footprints, size_t output,
                size_t other) {
  const ArrayView &a = *arguments[output].array(), &b = *arguments[other].array();
  const bool identical = footprints[output].origin == footprints[other].origin && same_layout(a, b);
  const bool declared = contract.arguments[output].in_place_of == static_cast<int>(other);
  if (identical && declared) return;
  const Overlap found =
      identical ? Overlap::yes : overlap(a, b, footprints[other].low - footprints[output].low);
  if (found == Overlap::no) return;

  const char* advice = "";
  if (declared) {
    advice = "; an in_place pair must be the very same view, or else not overlap";
  } else if (identical && contract.arguments[other].role == Role::input) {
    advice = "; to pass one array for both, declare the pair in the schedule's in_place";
  }
  refuse(contract, output,
         fmt::format("expected an output with memory of its own, got one that {} '{}'{}",
                     found == Overlap::yes ? "overlaps" : "may overlap", contract.arguments[other].name,
                     advice));
}

}  // namespace

Arrangement check_memory(const Contract& contract, CallArguments arguments, const Driver& driver) {
  Arrangement arrangement;
  const Scratch<Footprint> footprints(arguments.size());
  for (size_t n = 0; n < arguments.size(); ++n) {
    const ArrayView* array = arguments[n].array();
    footprints[n] = array != nullptr ? check_array(contract, n, *array, driver, arrangement) : Footprint{};
  }
  for (size_t output = 0; output < arguments.size(); ++output) {
    if (contract.arguments[output].role != Role::output) continue;
    const Footprint& a = footprints[output];
    for (size_t other = 0; other < arguments.size(); ++other) {
      const Footprint& b = footprints[other];
      if (other == output || a.allocation != b.allocation ||
          std::max(a.low, b.low) >= std::min(a.high, b.high))
        continue;
      check_pair(contract, arguments, footprints.data(), output, other);
    }
  }
  return arrangement;
}

void check_readable(const Contract& contract, CallArguments arguments, const Driver& driver,
                    const Variant& variant) {
  for (const Launch& launch : variant.launches) {
    for (const int n : launch.buffers) {
      if (n >= std::ssize(arguments) || std::ranges::count(launch.unread, n) > 0) continue;
      const ArrayView& array = *arguments[n].array();
      if (array.size() == 0 || !driver.locate(array).write_only) continue;
      refuse(contract, n,
             "expected a buffer that the kernel can read, got a write-only one; create it with "
             "CL_MEM_READ_WRITE");
    }
  }
}

}  // namespace lanewise::runtime
