#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The file that holds a saved kernel or a cache entry: a header with a checksum, then sections of bytes.
// docs/deployment.md has the layout.
namespace lanewise::runtime {

inline constexpr uint64_t file_format = 1;

/// Replaces `path` in one step; if `durable`, only once the bytes are on disk. Throws Error.
void write_sections(const std::filesystem::path& path, std::span<const std::string> sections, bool durable);
/// Throws Error if the file is missing, foreign, truncated, damaged or newer.
std::vector<std::string> read_sections(const std::filesystem::path& path);

[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view problem);

}  // namespace lanewise::runtime
