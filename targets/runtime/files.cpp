#include "targets/runtime/files.h"

#include <fmt/format.h>

#include <cerrno>
#include <random>

namespace lanewise::runtime {

std::string last_system_error() { return std::generic_category().message(errno); }

bool is_special_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored) && !is_regular_file(path, ignored);
}

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace lanewise::runtime
