#include "targets/rocm/driver/library.h"

#include <unistd.h>

#include <cerrno>
#include <mutex>

#include "targets/runtime/device_missing.h"

namespace lanewise::runtime {
namespace {

// HIP reaches GPUs through the first, or under WSL through the second.
constexpr const char *linux_node = "/dev/kfd", *wsl_node = "/dev/dxg";

std::mutex expected_mutex;
std::string expected_path;

}  // namespace

void expect_hip_library(const std::string& path) {
  const std::lock_guard lock(expected_mutex);
  expected_path = path;
}

SharedLibrary open_hip_library() {
  constexpr const char* variable = "LANEWISE_HIP_LIBRARY";
  std::vector<std::string> names = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                    "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"};
  if (const std::lock_guard lock(expected_mutex); !expected_path.empty()) {
    names.insert(names.begin(), expected_path);
  } else if (access(linux_node, F_OK) != 0 && access(wsl_node, F_OK) != 0 &&
             !SharedLibrary::is_at_hand(variable, names)) {
    throw DeviceMissing("no ROCm device was found: there is no /dev/kfd");
  }
  return {"the HIP runtime", variable, names};
}

bool is_amd_gpu_forbidden() { return access(linux_node, R_OK | W_OK) != 0 && errno == EACCES; }

}  // namespace lanewise::runtime
