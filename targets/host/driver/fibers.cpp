#include "targets/host/driver/fibers.h"

#include <sys/mman.h>

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

#include "ir/support/error.h"

// Null unless the process runs under AddressSanitizer, which must be told of each change of stack.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   size_t* old_size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace lanewise::targets::host {
namespace {

// The bare context switch: a kernel has no destructors, so nothing needs the unwinding that the classes add.
namespace context = boost::context::detail;

/// Room beyond the kernel's frame for printf and signal handlers. The odd part spreads the stacks over the
/// cache.
constexpr size_t stack_bytes = frame_limit + size_t{64} * 1024 + 320;

/// The stacks of one system thread, kept between launches. Only the pages that get used cost memory.
class Stacks {
 public:
  Stacks() = default;
  ~Stacks() { release(); }
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;

  std::byte* reserve(size_t count) {
    if (count * stack_bytes <= bytes_) return memory_;
    release();
    void* memory = mmap(nullptr, count * stack_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED)
      throw CallError("no memory for the stacks of " + std::to_string(count) + " host threads");
    bytes_ = count * stack_bytes;
    madvise(memory, bytes_, MADV_NOHUGEPAGE);
    return memory_ = static_cast<std::byte*>(memory);
  }

 private:
  void release() {
    if (bytes_ != 0) munmap(memory_, bytes_);
    bytes_ = 0;
  }

  std::byte* memory_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace

struct Fiber : Thread {
  enum class State : uint8_t { at_barrier, at_shuffle, finished };

  const Entry* entry = nullptr;
  void* const* arguments = nullptr;
  std::byte* stack = nullptr;
  context::fcontext_t other_side = nullptr;  // the fiber while it is paused, and the scheduler while it runs
  const void* scheduler_stack = nullptr;
  size_t scheduler_stack_bytes = 0;
  State state = State::finished;
  uint32_t offered = 0, received = 0;
  int32_t source_lane = 0;

  void start(const Thread& thread) {
    static_cast<Thread&>(*this) = thread;
    barrier = [](Thread* self) { static_cast<Fiber*>(self)->pause(State::at_barrier); };
    shuffle = [](Thread* self, uint32_t word, int32_t source) {
      auto* fiber = static_cast<Fiber*>(self);
      fiber->offered = word;
      fiber->source_lane = source;
      fiber->pause(State::at_shuffle);
      return fiber->received;
    };
    other_side = context::make_fcontext(stack + stack_bytes, stack_bytes, main);
    state = State::at_barrier;
  }

  void resume() {
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&fake_stack, stack, stack_bytes);
    other_side = context::jump_fcontext(other_side, this).fctx;
    if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  }

 private:
  // These are not instrumented, since a fiber's last frames never return to unpoison themselves.
  [[gnu::no_sanitize_address]] static void main(context::transfer_t from) {
    auto* fiber = static_cast<Fiber*>(from.data);
    fiber->arrive(from, nullptr);
    fiber->entry->kernel(fiber->arguments, fiber);
    fiber->pause(State::finished);
  }

  [[gnu::no_sanitize_address]] void pause(State reason) {
    state = reason;
    // The sanitizer keeps locals on a stack of its own, and frees that unless it has a place to save it.
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber) {
      __sanitizer_start_switch_fiber(reason == State::finished ? nullptr : &fake_stack, scheduler_stack,
                                     scheduler_stack_bytes);
    }
    const context::transfer_t from = context::jump_fcontext(other_side, nullptr);
    arrive(from, fake_stack);
  }

  [[gnu::no_sanitize_address]] void arrive(context::transfer_t from, void* fake_stack) {
    other_side = from.fctx;
    if (__sanitizer_finish_switch_fiber)
      __sanitizer_finish_switch_fiber(fake_stack, &scheduler_stack, &scheduler_stack_bytes);
  }
};

namespace {

/// Whether any fiber was in that state.
bool resume_those(std::span<Fiber> fibers, Fiber::State state) {
  bool any = false;
  for (Fiber& fiber : fibers) {
    if (fiber.state != state) continue;
    fiber.resume();
    any = true;
  }
  return any;
}

/// Runs a wave on to its next barrier. Returns false if it had finished.
bool advance(std::span<Fiber> wave) {
  if (!resume_those(wave, Fiber::State::at_barrier)) return false;
  do {
    for (Fiber& lane : wave) lane.received = wave[lane.source_lane].offered;
  } while (resume_those(wave, Fiber::State::at_shuffle));
  return true;
}

}  // namespace

FiberBlock::FiberBlock(const Entry& entry, void* const* arguments)
    : fibers_(entry.block[0] * entry.block[1] * entry.block[2]), wave_size_(entry.wave_size) {
  thread_local Stacks stacks;
  std::byte* stack = stacks.reserve(fibers_.size());
  for (Fiber& fiber : fibers_) {
    fiber.entry = &entry;
    fiber.arguments = arguments;
    fiber.stack = stack;
    stack += stack_bytes;
  }
}

FiberBlock::~FiberBlock() = default;

void FiberBlock::run(std::span<const Thread> threads) {
  for (size_t n = 0; n < fibers_.size(); ++n) fibers_[n].start(threads[n]);
  for (bool running = true; running;) {
    running = false;
    for (size_t first = 0; first < fibers_.size(); first += wave_size_) {
      running |= advance(std::span(fibers_).subspan(first, std::min(wave_size_, fibers_.size() - first)));
    }
  }
}

}  // namespace lanewise::targets::host
