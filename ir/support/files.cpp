#include "ir/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <vector>

namespace lanewise::ir {
namespace {

namespace fs = std::filesystem;

/// Where a chain of symbolic links ends, whether or not a file is there yet.
fs::path follow_links(fs::path path) {
  for (std::error_code not_a_link;;) {
    const fs::path target = read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
}

/// Gives a new file the owner, group, access list and mode of the one at `path`, as far as this user may.
void copy_access(const fs::path& path, const struct stat& old, int file) {
  const bool has_group = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
  constexpr const char* access_list = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  if (const ssize_t size = getxattr(path.c_str(), access_list, list.data(), list.size()); size > 0) {
    fsetxattr(file, access_list, list.data(), size, 0);
  } else {
    fremovexattr(file, access_list);  // the folder may have given it one
  }
  // Another group gets no more than everyone had.
  const mode_t group = has_group ? S_IRWXG : (old.st_mode & S_IRWXO) << 3;
  fchmod(file, old.st_mode & (S_IRWXU | group | S_IRWXO));
}

bool write_all(int file, std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t written = write(file, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) rest.remove_prefix(written);
  }
  return true;
}

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

bool is_special_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored) && !is_regular_file(path, ignored);
}

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::optional<std::string> replace_file(const fs::path& path, std::string_view contents, bool durable) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) return last_system_error();  // such as a loop of links
  if (exists && !S_ISREG(old.st_mode)) return "it exists, and is not a regular file";
  const fs::path target = follow_links(path);
  const fs::path temporary = target.parent_path() / fmt::format("{}{}.tmp", temporary_prefix, unique_name());
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  if (file < 0) return last_system_error();
  if (exists) copy_access(target, old, file);
  std::optional<std::string> problem;
  if (!write_all(file, contents) || (durable && fsync(file) != 0) ||
      std::rename(temporary.c_str(), target.c_str()) != 0) {
    problem = last_system_error();
    unlink(temporary.c_str());
  }
  close(file);
  return problem;
}

}  // namespace lanewise::ir
