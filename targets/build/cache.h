#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "targets/runtime/saved.h"

namespace lanewise::targets {

/// Compiled variants on disk. Any number of processes may share a directory, and nothing that goes wrong with
/// it fails a build.
class DiskCache {
 public:
  DiskCache(std::filesystem::path directory, uint64_t most_bytes)
      : directory_(std::move(directory)), most_bytes_(most_bytes) {}
  /// As LANEWISE_CACHE, LANEWISE_CACHE_DIR and LANEWISE_CACHE_MB now say; nothing if the cache is off.
  static std::optional<DiskCache> from_environment();

  /// Nothing if the entry is missing or damaged.
  [[nodiscard]] std::optional<runtime::CacheEntry> find(const std::string& key) const;
  void store(const std::string& key, const runtime::CacheEntry& entry) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path directory_;
  uint64_t most_bytes_;
};

}  // namespace lanewise::targets
