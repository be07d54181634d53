#include "targets/runtime/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "targets/runtime/driver.h"
#include "targets/runtime/saturating.h"

namespace lanewise {
namespace {

int64_t bytes_of(const ArrayView& array) {
  return runtime::saturating_multiply(array.size(), size_of(array.dtype));
}

/// Calls `visit(address, bytes)` on each run of neighbouring elements, in row-major order.
template <class Visit>
void for_each_run(const ArrayView& array, int dimension, std::byte* start, int64_t width,
                  const Visit& visit) {
  if (dimension == array.rank) return visit(start, width);
  if (dimension == array.rank - 1 && array.strides[dimension] == 1)
    return visit(start, width * array.shape[dimension]);
  for (int64_t n = 0; n < array.shape[dimension]; ++n) {
    for_each_run(array, dimension + 1, start + n * array.strides[dimension] * width, width, visit);
  }
}

void check_counterpart(const ArrayView& own, const ArrayView& host) {
  if (host.device == Device{} && host.dtype == own.dtype && std::ranges::equal(host.extents(), own.extents()))
    return;
  throw CallError(fmt::format("expected a host array of {} with shape {} to copy, got {} with shape {} on {}",
                              name_of(own.dtype), runtime::to_string(own.extents()), name_of(host.dtype),
                              runtime::to_string(host.extents()), host.device.str()));
}

}  // namespace

Array::Array(const Extents& shape, DType dtype, Device device, const Stream& stream)
    : view_(lanewise::view(nullptr, dtype, shape, device)),
      memory_(runtime::driver_for(device, stream).allocate(std::max<int64_t>(bytes_of(view_), 1))) {
  view_.data = memory_.get();
}

Array::Array(const ArrayView& source, Device device, const Stream& stream)
    : Array(source.copy_of_shape(), source.dtype, device, stream) {
  copy_from(source, stream);
}

void Array::copy_from(const ArrayView& source, const Stream& stream) const {
  check_counterpart(view_, source);
  if (view_.size() == 0) return;
  runtime::Driver& driver = runtime::driver_for(view_.device, stream);
  if (source.is_contiguous())
    return driver.copy_in(view_.data, source.address(), bytes_of(view_), stream.handle());

  const Array packed(view_.copy_of_shape(), view_.dtype);
  std::byte* next = packed.view_.address();
  for_each_run(source, 0, source.address(), size_of(source.dtype), [&](const std::byte* run, int64_t bytes) {
    std::memcpy(std::exchange(next, next + bytes), run, bytes);
  });
  copy_from(packed.view_, stream);
}

void Array::copy_to(const ArrayView& destination, const Stream& stream) const {
  check_counterpart(view_, destination);
  if (destination.read_only) throw CallError("expected a writable array to copy to, got a read-only one");
  if (view_.size() == 0) return;
  runtime::Driver& driver = runtime::driver_for(view_.device, stream);
  if (destination.is_contiguous()) {
    return driver.copy_out(destination.address(), view_.data, bytes_of(view_), stream.handle());
  }

  const Array packed(view_.copy_of_shape(), view_.dtype);
  copy_to(packed.view_, stream);
  const std::byte* next = packed.view_.address();
  for_each_run(
      destination, 0, destination.address(), size_of(destination.dtype),
      [&](std::byte* run, int64_t bytes) { std::memcpy(run, std::exchange(next, next + bytes), bytes); });
}

}  // namespace lanewise
