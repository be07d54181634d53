#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>
#include <variant>

#include "targets/runtime/array.h"

namespace lanewise {

/// What a call passes for one argument: an array or a number.
struct CallArgument {
  // NOLINTBEGIN(google-explicit-constructor): lets `kernel(a, 2.5, c)` read as it should
  CallArgument() : value(false) {}
  CallArgument(const ArrayView& array) : value(array) {}
  CallArgument(const Array& array) : value(array.view()) {}
  template <HostElements Range>
  CallArgument(Range&& elements) : value(view(elements)), lacks_shape(true) {}
  template <std::integral Integer>
  CallArgument(Integer number)
      : value(std::in_place_type<
                  std::conditional_t<std::is_same_v<Integer, bool>, bool,
                                     std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>>>,
              number) {}
  template <std::floating_point Real>
  CallArgument(Real number) : value(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Null for a number.
  [[nodiscard]] const ArrayView* array() const { return std::get_if<ArrayView>(&value); }

  std::variant<ArrayView, bool, int64_t, uint64_t, double> value;
  bool lacks_shape = false;  // it came as a std::vector or the like, and not as a view
};

/// The arguments of one call: a container of them, or a list in braces. It refers to them, as a span does.
struct CallArguments : std::span<const CallArgument> {
  using std::span<const CallArgument>::span;
  // NOLINTBEGIN(google-explicit-constructor): lets `kernel.call({a, b}, stream)` read as it should
  CallArguments(std::span<const CallArgument> all) : std::span<const CallArgument>(all) {}
  CallArguments(std::initializer_list<CallArgument> all) : CallArguments(all.begin(), all.size()) {}
  // NOLINTEND(google-explicit-constructor)
};

/// What a kernel takes for one argument.
struct ArgumentInfo {
  enum class Role : uint8_t { input, output, scalar };
  std::string name;
  Role role = Role::input;
  DType dtype = f32;
  int rank = 0;
  std::string shape;                 // "[4096, n]"
  int in_place_of = -1;              // the input that this output may be the very same array as
  std::vector<std::string> extents;  // each entry of `shape`
};

/// An output that a call needs.
struct OutputInfo {
  int position = 0;  // among all the arguments
  DType dtype = f32;
  Extents shape;
};

}  // namespace lanewise
