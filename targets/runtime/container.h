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

inline constexpr uint64_t file_format = 2;

std::string join_sections(std::span<const std::string> sections);
/// Throws Error, naming `source`, if the bytes are foreign, truncated, damaged or newer.
std::vector<std::string> split_sections(std::string_view bytes, std::string_view source);

/// Replaces `path` in one step; if `durable`, only once the bytes are on disk. Throws Error.
void write_container(const std::filesystem::path& path, std::string_view bytes, bool durable);
/// Throws Error if the file is missing. One with a wrong header is refused before its body is read.
std::string read_container(const std::filesystem::path& path);

/// How errors name a file.
std::string source_name(const std::filesystem::path& path);
[[noreturn]] void refuse_loading(std::string_view source, std::string_view problem);

}  // namespace lanewise::runtime
