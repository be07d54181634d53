#pragma once

#include <filesystem>
#include <vector>

#include "targets/runtime/kernel_state.h"

namespace lanewise::runtime {

using SavedClasses = std::map<CallClass, std::vector<Variant>>;

/// All that a kernel's file holds.
struct SavedKernel {
  KernelHeader header;
  std::vector<Variant> variants;  // only the first has sources, among them "ir"
  SavedClasses classes;
};

std::string encode_kernel(const SavedKernel& kernel);
/// Throws Error, naming `source`, for bytes that are not a kernel's, or whose parts do not fit together.
SavedKernel decode_kernel(std::string_view bytes, std::string_view source);
/// Whether every number that indexes something is in range.
bool is_consistent(const SavedKernel& kernel);

/// One variant, with what its VariantSource says of them all. `packed` is empty if there is no such source.
struct CacheEntry {
  std::vector<bool> packed;
  bool depends_on_sizes = false;
  Variant variant;
};

void write_cache_entry(const std::filesystem::path& path, const CacheEntry& entry);
CacheEntry read_cache_entry(const std::filesystem::path& path);

}  // namespace lanewise::runtime
