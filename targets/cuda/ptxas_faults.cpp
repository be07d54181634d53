#include "targets/cuda/ptxas_faults.h"

#include <fmt/format.h>

#include <optional>
#include <ranges>
#include <unordered_set>
#include <vector>

namespace lanewise::targets::cuda {
namespace {

struct Respelling {
  std::string_view start;
  std::string_view text;  // of the result and the operands
};

// Each was seen on an H100 with CUDA 13.0.
constexpr Respelling respellings[] = {
    // The result stays in 32 bits, so that -32768 becomes 32768 (LLVM's issue 160482).
    {"\tneg.s16 \t", "\tmul.lo.s16 \t{0}, {1}, -1;"},
    // The negation is dropped where two minima or maxima become one VIMNMX3.
    {"\tneg.s32 \t", "\t{{ .reg .b32 flipped; not.b32 flipped, {1}; add.s32 {0}, flipped, 1; }}"},
    // The result is taken to be positive, even for the lowest number.
    {"\tabs.s16 \t", "\t{{ .reg .b16 minus; mul.lo.s16 minus, {1}, -1; max.s16 {0}, {1}, minus; }}"},
    {"\tabs.s32 \t",
     "\t{{ .reg .b32 minus; not.b32 minus, {1}; add.s32 minus, minus, 1; max.s32 {0}, {1}, minus; }}"},
    {"\tabs.s64 \t", "\t{{ .reg .b64 minus; neg.s64 minus, {1}; max.s64 {0}, {1}, minus; }}"},
    // A 64-bit subtraction from the result is folded into IMAD.HI, which loses the carry of subtracting 0.
    {"\tmul.hi.u32 \t", "\t{{ .reg .b64 wide; mul.wide.u32 wide, {1}; mov.b64 {{_, {0}}}, wide; }}"},
};

struct Operands {
  std::string_view first, rest;
};

Operands split_first(std::string_view list) {
  const size_t comma = list.find(", ");
  return {list.substr(0, comma), list.substr(comma + 2)};
}

std::optional<Operands> operands_after(std::string_view start, std::string_view line) {
  if (!line.starts_with(start)) return std::nullopt;
  return split_first(line.substr(start.size(), line.find(';') - start.size()));
}

using Registers = std::unordered_set<std::string_view>;

Registers products_of_two_registers(const std::vector<std::string_view>& lines) {
  Registers products;
  for (const std::string_view line : lines) {
    const std::optional<Operands> product = operands_after("\tmul.lo.s32 \t", line);
    if (product && split_first(product->rest).rest.starts_with('%')) products.insert(product->first);
  }
  return products;
}

std::string respelled(std::string_view line, const Registers& products) {
  for (const Respelling& row : respellings) {
    if (const std::optional<Operands> operands = operands_after(row.start, line))
      return fmt::format(fmt::runtime(row.text), operands->first, operands->rest);
  }
  // (n * a << 2) + (b << 1), for a parameter n, can become ((n << 2) * a + b) << 1. A funnel shift is left
  // alone.
  if (const std::optional<Operands> shift = operands_after("\tshl.b32 \t", line)) {
    const auto [value, count] = split_first(shift->rest);
    if (products.contains(value) && !count.starts_with('%'))
      return fmt::format("\tshf.l.wrap.b32 \t{}, 0, {};", shift->first, shift->rest);
  }
  return std::string(line);
}

}  // namespace

std::string avoid_ptxas_faults(std::string_view ptx) {
  std::vector<std::string_view> lines;
  for (const auto line : std::views::split(ptx, '\n')) lines.emplace_back(line.begin(), line.end());
  const Registers products = products_of_two_registers(lines);
  std::string result;
  for (const std::string_view line : lines) result += respelled(line, products) + '\n';
  return result;
}

}  // namespace lanewise::targets::cuda
