#pragma once

#include <filesystem>
#include <vector>

#include "targets/runtime/kernel_state.h"

namespace lanewise::runtime {

/// All that a kernel's file holds.
struct SavedKernel {
  KernelHeader header;
  std::vector<Variant> variants;  // only the first has sources, among them "ir"
};

void write_kernel(const std::filesystem::path& path, const SavedKernel& kernel);
/// Throws Error for a file that cannot be read, or whose parts do not fit together.
SavedKernel read_kernel(const std::filesystem::path& path);
/// Whether every number that indexes something is in range.
bool is_consistent(const SavedKernel& kernel);

/// The same for an entry of the disk cache.
void write_compiled(const std::filesystem::path& path, const targets::Compiled& compiled);
targets::Compiled read_compiled(const std::filesystem::path& path);

}  // namespace lanewise::runtime
