#pragma once

#include <cstdint>
#include <string_view>

namespace lanewise {

/// `index` is the type of loop variables and sizes: an integer that never wraps. No tensor holds it.
enum class DType : uint8_t { f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool_, index };

inline constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, f64 = DType::f64;
inline constexpr DType i8 = DType::i8, i16 = DType::i16, i32 = DType::i32, i64 = DType::i64;
inline constexpr DType u8 = DType::u8, u16 = DType::u16, u32 = DType::u32, u64 = DType::u64;
inline constexpr DType bool_ = DType::bool_;

constexpr bool is_float(DType type) { return type <= f64; }
/// f16 and bf16: loaded, stored, selected and cast to or from f32, and nothing else.
constexpr bool is_storage_float(DType type) { return type <= bf16; }
constexpr bool is_signed(DType type) { return (type >= i8 && type <= i64) || type == DType::index; }
constexpr bool is_unsigned(DType type) { return type >= u8 && type <= u64; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// Bytes in memory. A bool is one byte, and any value but 0 reads as true.
int size_of(DType type);
std::string_view name_of(DType type);

namespace ir {

struct Type {
  DType dtype = DType::index;
  int lanes = 1;

  [[nodiscard]] int bytes() const { return size_of(dtype) * lanes; }
  bool operator==(const Type&) const = default;
};

}  // namespace ir
}  // namespace lanewise
