#include "targets/host/driver/fibers.h"

#include <algorithm>
#include <cstddef>

#include "ir/support/interrupt.h"

namespace lanewise::targets::host {

struct Fiber : ir::Fiber<Fiber> {
  enum class State : uint8_t { at_barrier, at_shuffle, at_poll, finished };

  const Entry* entry = nullptr;
  void* const* arguments = nullptr;
  std::span<Thread> threads;
  State state = State::finished;
  uint32_t offered = 0, received = 0;
  int32_t source_lane = 0;

  static Fiber& of(Thread* thread) { return *static_cast<Fiber*>(thread->fiber); }

  void run() {
    for (Thread& thread : threads) entry->kernel(arguments, &thread);
    state = State::finished;
  }

  void stop_at(State reason) {
    state = reason;
    pause();
  }
};

namespace {

/// Room beyond the kernel's frame for printf and signal handlers. The odd part spreads the stacks over the
/// cache.
constexpr size_t stack_bytes = frame_limit + size_t{64} * 1024 + 320;

void barrier(Thread* thread) { Fiber::of(thread).stop_at(Fiber::State::at_barrier); }

uint32_t shuffle(Thread* thread, uint32_t word, int32_t source_lane) {
  Fiber& fiber = Fiber::of(thread);
  fiber.offered = word;
  fiber.source_lane = source_lane;
  fiber.stop_at(Fiber::State::at_shuffle);
  return fiber.received;
}

/// Whether any fiber was in that state.
bool resume_those(std::span<Fiber> fibers, Fiber::State state) {
  bool any = false;
  for (Fiber& fiber : fibers) {
    if (fiber.state != state) continue;
    for (fiber.resume(); fiber.state == Fiber::State::at_poll; fiber.resume()) InterruptScope::check();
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

void pause_for_interrupt(Thread* thread) { Fiber::of(thread).stop_at(Fiber::State::at_poll); }

FiberBlock::FiberBlock(const Entry& entry, void* const* arguments, std::span<Thread> threads)
    : fibers_(entry.has_collectives != 0 ? threads.size() : 1),
      stacks_(fibers_.size() * stack_bytes),
      wave_size_(entry.wave_size) {
  const size_t share = threads.size() / fibers_.size();
  for (size_t n = 0; n < fibers_.size(); ++n) {
    Fiber& fiber = fibers_[n];
    fiber.entry = &entry;
    fiber.arguments = arguments;
    fiber.threads = threads.subspan(n * share, share);
    for (Thread& thread : fiber.threads) {
      thread.barrier = barrier;
      thread.shuffle = shuffle;
      thread.fiber = &fiber;
    }
  }
}

FiberBlock::~FiberBlock() = default;

void FiberBlock::run() {
  for (size_t n = 0; n < fibers_.size(); ++n) {
    fibers_[n].start(stacks_.bytes().subspan(n * stack_bytes, stack_bytes));
    fibers_[n].state = Fiber::State::at_barrier;
  }
  for (bool running = true; running;) {
    running = false;
    for (size_t first = 0; first < fibers_.size(); first += wave_size_) {
      running |= advance(std::span(fibers_).subspan(first, std::min(wave_size_, fibers_.size() - first)));
    }
  }
}

}  // namespace lanewise::targets::host
