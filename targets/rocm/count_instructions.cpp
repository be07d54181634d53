#include "targets/rocm/count_instructions.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace lanewise::targets::rocm {
namespace {

void add(std::string_view instruction, InstructionCounts& counts) {
  const auto is = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes,
                               [&](std::string_view prefix) { return instruction.starts_with(prefix); });
  };
  ++counts.all;
  counts.shared += is({"ds_"}) ? 1 : 0;
  counts.global += is({"global_", "buffer_", "flat_"}) ? 1 : 0;
  counts.accumulator_moves += is({"v_accvgpr_"}) ? 1 : 0;
  if (is({"v_mfma_", "v_wmma_"})) {
    ++counts.matrix;
  } else if (is({"v_"})) {
    counts.issue_slots += is({"v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_"}) ? 4 : 1;
  }
}

/// The word after `mark`, or nothing.
std::string_view word_after(std::string_view line, std::string_view mark) {
  const size_t start = line.find(mark);
  if (start == std::string_view::npos) return {};
  line.remove_prefix(start + mark.size());
  return line.substr(0, line.find_first_of(": "));
}

}  // namespace

// LLVM's comments name the innermost loop of each basic block.
void count_instructions(std::string_view assembly, std::string_view name, codegen::MachineCode& facts) {
  const size_t start = assembly.find(fmt::format("\n{}:", name));
  if (start == std::string_view::npos) return;
  assembly = assembly.substr(start, assembly.find("\n.Lfunc_end", start) - start);
  std::map<std::string_view, InstructionCounts> loops;
  std::string_view label, loop;
  for (const auto part : std::views::split(assembly, '\n')) {
    const std::string_view line(part.begin(), part.end());
    if (line.starts_with(".LBB") || line.starts_with("; %bb.")) {
      label = word_after(line, ".L");
      loop = {};
    }
    if (line.starts_with('\t')) {
      if (line.size() > 1 && line[1] != '.' && line[1] != ';') add(line.substr(1), loops[loop]);
    } else if (line.find("Loop Header:") != std::string_view::npos) {
      loop = label;
    } else if (const std::string_view header = word_after(line, "in Loop: Header="); !header.empty()) {
      loop = header;
    }
  }
  facts.outside_loops = loops[{}];
  loops.erase(std::string_view());
  if (loops.empty()) return;
  facts.main_loop = std::ranges::max(loops | std::views::values, {}, [](const InstructionCounts& counts) {
    return std::pair(counts.matrix, counts.all);
  });
}

}  // namespace lanewise::targets::rocm
