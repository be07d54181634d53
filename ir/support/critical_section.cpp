#include "ir/support/critical_section.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace lanewise::ir {
namespace {

constinit std::atomic<int> threads_inside = 0, threads_excluding = 0;
constinit thread_local int depth = 0;

/// It polls, since a condition variable with waiters does not survive fork().
void wait_for_zero(const std::atomic<int>& count) {
  while (count != 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void readmit_in_parent() {
  if (--depth == 0) --threads_excluding;
}

void readmit_in_child() {
  threads_inside = --depth > 0 ? 1 : 0;
  threads_excluding = 0;
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(CriticalSection::exclude_other_threads, readmit_in_parent, readmit_in_child);

}  // namespace

CriticalSection::CriticalSection() {
  if (depth++ > 0) return;
  for (++threads_inside; threads_excluding != 0; ++threads_inside) {
    --threads_inside;
    wait_for_zero(threads_excluding);
  }
}

CriticalSection::~CriticalSection() {
  if (--depth == 0) --threads_inside;
}

bool CriticalSection::is_entered() { return depth > 0; }

void CriticalSection::exclude_other_threads() {
  // A fork from within a section is a driver starting its linker. Two of those would wait for each other.
  if (depth++ > 0) return;
  ++threads_excluding;
  wait_for_zero(threads_inside);
}

}  // namespace lanewise::ir
