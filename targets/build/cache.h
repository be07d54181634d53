#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "targets/compiled.h"

namespace lanewise::targets {

/// Compiled programs on disk. Any number of processes may share a directory, and nothing that goes wrong with
/// it fails a build.
class DiskCache {
 public:
  DiskCache(std::filesystem::path directory, uint64_t most_bytes)
      : directory_(std::move(directory)), most_bytes_(most_bytes) {}
  /// As LANEWISE_CACHE, LANEWISE_CACHE_DIR and LANEWISE_CACHE_MB now say; nothing if the cache is off.
  static std::optional<DiskCache> from_environment();

  /// The entry for `key`. If it is missing or damaged, `make` gives it, and it is stored.
  Compiled get(const std::string& key, const std::function<Compiled()>& make) const;

 private:
  void store(const std::filesystem::path& path, const Compiled& compiled) const;

  std::filesystem::path directory_;
  uint64_t most_bytes_;
};

}  // namespace lanewise::targets
