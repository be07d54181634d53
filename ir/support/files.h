#pragma once

#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

// What traces, saved kernels, the disk cache and tuning records all need of the file system.
namespace lanewise::ir {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// What errno means.
std::string last_system_error();
/// Whether it is a directory, a device or a pipe.
bool is_special_file(const std::filesystem::path& path);
/// Random hexadecimal digits, which no other writer of a shared file or folder will pick.
std::string unique_name();

/// Of the name that a file has while it is being written.
inline constexpr std::string_view temporary_prefix = ".lanewise-";
/// Replaces `path` in one step; if `durable`, only once the bytes are on disk. Returns what went wrong, if
/// anything did.
[[nodiscard]] std::optional<std::string> replace_file(const std::filesystem::path& path,
                                                      std::initializer_list<std::string_view> parts,
                                                      bool durable);

}  // namespace lanewise::ir
