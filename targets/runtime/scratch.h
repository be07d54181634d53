#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

namespace lanewise::runtime {

/// Uninitialised values for one call. They are on the stack unless the kernel is unusually large.
template <class Value, size_t Inline = 64>
class Scratch {
  static_assert(std::is_trivial_v<Value>);

 public:
  explicit Scratch(size_t count)  // clearing the values would slow every launch
      : heap_(count > Inline ? new Value[count] : nullptr),
        values_(heap_ ? heap_.get() : stack_.data(), count) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  Value& operator[](size_t n) const { return values_[n]; }
  [[nodiscard]] Value* data() const { return values_.data(); }

 private:
  std::array<Value, Inline> stack_;
  std::unique_ptr<Value[]> heap_;
  std::span<Value> values_;
};

}  // namespace lanewise::runtime
