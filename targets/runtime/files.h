#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

// What saved kernels, the disk cache and tuning records all need of the file system.
namespace lanewise::runtime {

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

}  // namespace lanewise::runtime
