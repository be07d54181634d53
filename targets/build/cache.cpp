#include "targets/build/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ir/support/environment.h"
#include "ir/support/files.h"
#include "targets/runtime/container.h"

namespace lanewise::targets {
namespace {

namespace fs = std::filesystem;

// Entries are spread over a folder for each hexadecimal digit, so a store lists only a sixteenth of them.
constexpr uint64_t folder_count = 16;
constexpr uint32_t default_megabytes = 512;
constexpr std::string_view entry_extension = ".lanewise-cache";

uint64_t size_limit() {
  const std::string text = ir::environment("LANEWISE_CACHE_MB");
  uint32_t megabytes = default_megabytes;
  const std::from_chars_result read = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (read.ec != std::errc{} || read.ptr != text.data() + text.size())) {
    throw BuildError(fmt::format("LANEWISE_CACHE_MB must be a whole number of megabytes, got '{}'", text));
  }
  return uint64_t{megabytes} << 20;
}

/// Removes the least recently used entries, and what crashed writers left, until the rest fit.
void trim(const fs::path& folder, uint64_t most_bytes) {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code vanished;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.extension() != entry_extension && !path.filename().string().starts_with(ir::temporary_prefix))
      continue;
    const uint64_t bytes = fs::file_size(path, vanished);
    if (!vanished) entries.push_back({fs::last_write_time(path, vanished), bytes, path});
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes) fs::remove(entry.path, vanished);
  }
}

}  // namespace

std::optional<DiskCache> DiskCache::from_environment() {
  const std::string setting = ir::environment("LANEWISE_CACHE");
  if (setting == "0" || setting == "off") return std::nullopt;
  if (!setting.empty() && setting != "1" && setting != "on") {
    throw BuildError(fmt::format("LANEWISE_CACHE must be 0, off, 1 or on, got '{}'", setting));
  }
  if (const fs::path chosen = ir::environment("LANEWISE_CACHE_DIR"); !chosen.empty())
    return DiskCache(chosen, size_limit());
  if (const fs::path caches = ir::environment("XDG_CACHE_HOME"); caches.is_absolute())
    return DiskCache(caches / "lanewise", size_limit());
  if (const fs::path home = ir::environment("HOME"); home.is_absolute())
    return DiskCache(home / ".cache/lanewise", size_limit());
  return std::nullopt;
}

fs::path DiskCache::path_of(const std::string& key) const {
  return directory_ / key.substr(0, 1) / (key + std::string(entry_extension));
}

std::optional<runtime::CacheEntry> DiskCache::find(const std::string& key) const {
  const fs::path path = path_of(key);
  std::error_code ignored;
  // Touching the entry marks it as used. It fails in a read-only cache, which is still worth reading.
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  try {
    return fs::exists(path, ignored) ? std::optional(runtime::read_cache_entry(path)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // a new entry will replace the damaged one
  }
}

void DiskCache::store(const std::string& key, const runtime::CacheEntry& entry) const {
  const fs::path path = path_of(key);
  try {
    if (fs::create_directories(directory_))
      fs::permissions(directory_, fs::perms::owner_all);  // it holds code
    fs::create_directory(path.parent_path());
    runtime::write_cache_entry(path, entry);
    trim(path.parent_path(), most_bytes_ / folder_count);
  } catch (const std::runtime_error&) {
    return;  // a full or read-only disk only costs time
  }
}

}  // namespace lanewise::targets
