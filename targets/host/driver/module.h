#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace lanewise::targets::host {

struct Entry;

/// The image from host::compile, loaded into this process.
class Module {
 public:
  /// Throws BuildError if the image cannot be loaded here.
  explicit Module(std::string_view image);

  /// The launch called `name`. It lives as long as any copy of the module.
  [[nodiscard]] const Entry& entry(const std::string& name) const;

 private:
  std::shared_ptr<void> handle_;
};

/// Runs every block of `grid` on the calling thread; several threads may call it at once. As with
/// cuLaunchKernel, `arguments` has the address of each buffer's pointer, then of each parameter's value. An
/// index is read at the launch's index_bits, so the address of an int64_t suits either width.
void run(const Entry& entry, const std::array<int64_t, 3>& grid, void* const* arguments);

}  // namespace lanewise::targets::host
