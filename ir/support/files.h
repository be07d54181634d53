#pragma once

#include <cstdio>
#include <filesystem>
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
/// Replaces the file that `path` leads to in one step; if `durable`, only once the bytes are on disk.
/// Symbolic links stay, and so does who may use the file. Returns what went wrong, if anything did.
[[nodiscard]] std::optional<std::string> replace_file(const std::filesystem::path& path,
                                                      std::string_view contents, bool durable);

}  // namespace lanewise::ir
