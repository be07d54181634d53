#include "targets/cuda/ptxas_faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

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
    // The result is taken to be positive, even for the lowest number.
    {"\tabs.s16 \t", "\t{{ .reg .b16 minus; mul.lo.s16 minus, {1}, -1; max.s16 {0}, {1}, minus; }}"},
    {"\tabs.s32 \t", "\t{{ .reg .b32 minus; neg.s32 minus, {1}; max.s32 {0}, {1}, minus; }}"},
    {"\tabs.s64 \t", "\t{{ .reg .b64 minus; neg.s64 minus, {1}; max.s64 {0}, {1}, minus; }}"},
    // A 64-bit subtraction from the result is folded into IMAD.HI, which loses the carry of subtracting 0.
    {"\tmul.hi.u32 \t", "\t{{ .reg .b64 wide; mul.wide.u32 wide, {1}; mov.b64 {{_, {0}}}, wide; }}"},
};

std::string respelled(std::string_view line) {
  const auto* found =
      std::ranges::find_if(respellings, [&](const Respelling& row) { return line.starts_with(row.start); });
  if (found == std::end(respellings)) return std::string(line);
  const std::string_view all = line.substr(found->start.size(), line.find(';') - found->start.size());
  const size_t comma = all.find(", ");
  return fmt::format(fmt::runtime(found->text), all.substr(0, comma), all.substr(comma + 2));
}

}  // namespace

std::string avoid_ptxas_faults(std::string_view ptx) {
  std::string result;
  for (const auto line : std::views::split(ptx, '\n')) result += respelled({line.begin(), line.end()}) + '\n';
  return result;
}

}  // namespace lanewise::targets::cuda
