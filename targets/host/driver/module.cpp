#include "targets/host/driver/module.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <vector>

#include "ir/support/critical_section.h"
#include "ir/support/error.h"
#include "ir/support/files.h"
#include "ir/support/interrupt.h"
#include "targets/host/driver/abi.h"
#include "targets/host/driver/fibers.h"
#include "targets/host/driver/units.h"

namespace lanewise::targets::host {
namespace {

/// Bytes with a path, since the loader takes only files.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents) : descriptor_(memfd_create("lanewise", MFD_CLOEXEC)) {
    if (descriptor_ >= 0 && write(descriptor_, contents.data(), contents.size()) == std::ssize(contents))
      return;
    const std::string reason = ir::last_system_error();
    if (descriptor_ >= 0) close(descriptor_);
    throw BuildError("cannot load the host kernel: " + reason);
  }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  /// The loader knows a library by its path, and descriptors are reused. So this spells a serial number in
  /// steps that lead nowhere.
  [[nodiscard]] std::string new_path() const {
    static std::atomic<uint64_t> count;
    std::string path = "/proc/self/fd/";
    for (uint64_t bits = ++count; bits != 0; bits /= 2) path += bits % 2 == 1 ? "./" : "/";
    return path + std::to_string(descriptor_);
  }

 private:
  int descriptor_;
};

struct alignas(16) SharedChunk {
  std::byte bytes[16];
};

std::vector<Thread> threads_of(const Entry& entry, void* shared) {
  std::vector<Thread> threads;
  threads.reserve(entry.block[0] * entry.block[1] * entry.block[2]);
  for (int32_t z = 0; z < entry.block[2]; ++z) {
    for (int32_t y = 0; y < entry.block[1]; ++y) {
      for (int32_t x = 0; x < entry.block[0]; ++x)
        threads.push_back({.thread_id = {x, y, z}, .shared = shared, .units = &fiber_units});
    }
  }
  return threads;
}

}  // namespace

Module::Module(std::string_view image) {
  // Images name no libraries, so the math functions that they call must be in the global scope.
  [[maybe_unused]] static const void* const math = dlopen(LIBM_SO, RTLD_NOW | RTLD_GLOBAL);
  void* handle = dlopen(MemoryFile(image).new_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread
  if (!handle) throw BuildError(std::string("cannot load the host kernel: ") + dlerror());
  handle_.reset(handle, [](void* library) {
    const ir::CriticalSection section;  // the loader's lists are changing
    dlclose(library);
  });
  if (void* poll = dlsym(handle, poll_name)) *static_cast<Poll*>(poll) = pause_for_interrupt;
}

const Entry& Module::entry(const std::string& name) const {
  const void* found = dlsym(handle_.get(), (entry_prefix + name).c_str());
  if (!found) throw BuildError("the host kernel has no launch called '" + name + "'");
  const auto& entry = *static_cast<const Entry*>(found);
  if (entry.needs_fma != 0 && !cpu_has_optional_fma()) {
    throw BuildError(
        "the host kernel was built on a CPU with FMA instructions, which this one lacks; build it again "
        "here");
  }
  return entry;
}

void run(const Entry& entry, const std::array<int64_t, 3>& grid, void* const* arguments) {
  std::vector<SharedChunk> shared((entry.shared_bytes + 15) / 16);
  std::vector<Thread> threads = threads_of(entry, shared.data());
  FiberBlock block(entry, arguments, threads);
  reset_units();

  for (int32_t z = 0; z < grid[2]; ++z) {
    for (int32_t y = 0; y < grid[1]; ++y) {
      for (int32_t x = 0; x < grid[0]; ++x) {
        for (Thread& thread : threads) {
          thread.block_id[0] = x;
          thread.block_id[1] = y;
          thread.block_id[2] = z;
        }
        InterruptScope::check();
        block.run();
      }
    }
  }
}

}  // namespace lanewise::targets::host
