#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lanewise {

/// Saved kernels store these codes, so a new type takes the next one and none is ever reused. `index` is the
/// type of loop variables and sizes: an integer that never wraps. No tensor holds it.
enum class DType : uint8_t {
  f16 = 0,
  bf16 = 1,
  f32 = 2,
  f64 = 3,
  i8 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  u8 = 8,
  u16 = 9,
  u32 = 10,
  u64 = 11,
  bool_ = 12,
  index = 13,
  f8e4m3 = 14,
  f8e5m2 = 15,
};

inline constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, f64 = DType::f64;
inline constexpr DType i8 = DType::i8, i16 = DType::i16, i32 = DType::i32, i64 = DType::i64;
inline constexpr DType u8 = DType::u8, u16 = DType::u16, u32 = DType::u32, u64 = DType::u64;
inline constexpr DType bool_ = DType::bool_, f8e4m3 = DType::f8e4m3, f8e5m2 = DType::f8e5m2;

namespace ir {

enum class TypeKind : uint8_t { storage_float, arithmetic_float, signed_integer, unsigned_integer, boolean };

struct TypeInfo {
  DType dtype;
  std::string_view name;
  TypeKind kind;
  int bytes;
  int significand_bits = 0;  // of a float, with the implicit one
};

/// A row for each code. Nothing else depends on the order of the codes.
inline constexpr auto type_table = std::to_array<TypeInfo>({
    {f16, "f16", TypeKind::storage_float, 2, 11},
    {bf16, "bf16", TypeKind::storage_float, 2, 8},
    {f32, "f32", TypeKind::arithmetic_float, 4, 24},
    {f64, "f64", TypeKind::arithmetic_float, 8, 53},
    {i8, "i8", TypeKind::signed_integer, 1},
    {i16, "i16", TypeKind::signed_integer, 2},
    {i32, "i32", TypeKind::signed_integer, 4},
    {i64, "i64", TypeKind::signed_integer, 8},
    {u8, "u8", TypeKind::unsigned_integer, 1},
    {u16, "u16", TypeKind::unsigned_integer, 2},
    {u32, "u32", TypeKind::unsigned_integer, 4},
    {u64, "u64", TypeKind::unsigned_integer, 8},
    {bool_, "bool", TypeKind::boolean, 1},
    {DType::index, "index", TypeKind::signed_integer, 8},
    {f8e4m3, "f8e4m3", TypeKind::storage_float, 1, 4},
    {f8e5m2, "f8e5m2", TypeKind::storage_float, 1, 3},
});

constexpr const TypeInfo& info_of(DType type) { return type_table[static_cast<size_t>(type)]; }

/// The types that a tensor may hold, in the order of their codes.
inline constexpr auto tensor_types = [] {
  std::array<DType, type_table.size() - 1> types{};
  size_t count = 0;
  for (const TypeInfo& row : type_table) {
    if (row.dtype != DType::index) types[count++] = row.dtype;
  }
  return types;
}();

}  // namespace ir

/// The floats narrower than f32: loaded, stored, selected and cast to or from f32, and nothing else.
constexpr bool is_storage_float(DType type) { return ir::info_of(type).kind == ir::TypeKind::storage_float; }
constexpr bool is_float(DType type) { return ir::info_of(type).significand_bits > 0; }
constexpr bool is_signed(DType type) { return ir::info_of(type).kind == ir::TypeKind::signed_integer; }
constexpr bool is_unsigned(DType type) { return ir::info_of(type).kind == ir::TypeKind::unsigned_integer; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
/// Also takes a code that was read from a file, and may name no type at all.
constexpr bool is_tensor_type(DType type) {
  return static_cast<size_t>(type) < ir::type_table.size() && type != DType::index;
}

/// Bytes in memory. A bool is one byte, and any value but 0 reads as true.
constexpr int size_of(DType type) { return ir::info_of(type).bytes; }
constexpr bool is_float8(DType type) { return is_float(type) && size_of(type) == 1; }
constexpr std::string_view name_of(DType type) { return ir::info_of(type).name; }

namespace ir {

struct Type {
  DType dtype = DType::index;
  int lanes = 1;

  [[nodiscard]] int bytes() const { return size_of(dtype) * lanes; }
  bool operator==(const Type&) const = default;
};

/// The unsigned integer of the same size.
constexpr DType unsigned_like(DType type) {
  return size_of(type) == 8 ? u64 : size_of(type) == 4 ? u32 : size_of(type) == 2 ? u16 : u8;
}

}  // namespace ir
}  // namespace lanewise
