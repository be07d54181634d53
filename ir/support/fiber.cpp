#include "ir/support/fiber.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <utility>

#include "ir/support/error.h"

namespace lanewise::ir {
namespace {

constexpr size_t guard_bytes = size_t{64} << 10;  // a whole number of pages of any size

void unmap(std::span<std::byte> bytes) {
  if (!bytes.empty()) munmap(bytes.data() - guard_bytes, guard_bytes + bytes.size());
}

/// The largest mapping that this thread has given back.
struct Spare {
  std::span<std::byte> bytes;
  ~Spare() { unmap(std::exchange(bytes, {})); }
};
thread_local Spare spare;

}  // namespace

StackMemory::StackMemory(size_t bytes) {
  if (spare.bytes.size() >= bytes) {
    bytes_ = std::exchange(spare.bytes, {});
    return;
  }
  void* memory = mmap(nullptr, guard_bytes + bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED)
    throw CallError(fmt::format("out of memory: no room for {} bytes of stack", bytes));
  madvise(memory, guard_bytes + bytes, MADV_NOHUGEPAGE);
  mprotect(memory, guard_bytes, PROT_NONE);
  bytes_ = {static_cast<std::byte*>(memory) + guard_bytes, bytes};
}

StackMemory::~StackMemory() {
  if (bytes_.size() > spare.bytes.size()) std::swap(bytes_, spare.bytes);
  unmap(bytes_);
}

}  // namespace lanewise::ir
