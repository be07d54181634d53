#include "ir/support/files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

namespace lanewise::ir {

std::string last_system_error() { return std::generic_category().message(errno); }

bool is_special_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored) && !is_regular_file(path, ignored);
}

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::optional<std::string> replace_file(const std::filesystem::path& path,
                                        std::initializer_list<std::string_view> parts, bool durable) {
  if (is_special_file(path)) return "it exists, and is not a regular file";
  const auto temporary = path.parent_path() / fmt::format("{}{}.tmp", temporary_prefix, unique_name());
  const File file(std::fopen(temporary.c_str(), "wbxe"));
  if (!file) return last_system_error();
  const auto write = [&](std::string_view part) {
    return std::fwrite(part.data(), 1, part.size(), file.get()) == part.size();
  };
  if (std::ranges::all_of(parts, write) && std::fflush(file.get()) == 0 &&
      (!durable || fsync(fileno(file.get())) == 0) && std::rename(temporary.c_str(), path.c_str()) == 0) {
    return std::nullopt;
  }
  std::string problem = last_system_error();
  unlink(temporary.c_str());
  return problem;
}

}  // namespace lanewise::ir
