#pragma once

#include <memory>
#include <vector>

#include "targets/runtime/array_view.h"

namespace lanewise {

/// A row-major array on a device, or on the host. Copies share its memory, and the last one frees it.
class Array {
 public:
  /// Uninitialised. For OpenCL, `stream` picks the context.
  Array(const Extents& shape, DType dtype, Device device = {}, const Stream& stream = {});
  /// A copy of a host array.
  Array(const ArrayView& source, Device device, const Stream& stream = {});

  [[nodiscard]] const ArrayView& view() const { return view_; }

  /// Both take a host array of the same shape and type, run after the stream's earlier work, and block.
  void copy_from(const ArrayView& source, const Stream& stream = {}) const;
  void copy_to(const ArrayView& destination, const Stream& stream = {}) const;

  template <class Element>
  [[nodiscard]] std::vector<Element> to_vector(const Stream& stream = {}) const {
    std::vector<Element> elements(view_.size());
    copy_to(lanewise::view(elements, view_.copy_of_shape()), stream);
    return elements;
  }

 private:
  ArrayView view_;
  std::shared_ptr<void> memory_;
};

}  // namespace lanewise
