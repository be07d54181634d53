#pragma once

#include <mutex>

namespace lanewise::ir {

/// Work that must not be left half done. While one lives, another thread's fork() waits, so that the child
/// inherits no held lock and no half-changed table. Any number of threads may be in one, and they nest. The
/// work must not call the user's code, nor wait for a thread that is not in one already.
class CriticalSection {
 public:
  CriticalSection();
  CriticalSection(const CriticalSection&) = delete;
  CriticalSection& operator=(const CriticalSection&) = delete;
  ~CriticalSection();

  /// Whether the calling thread is in one.
  static bool is_entered();
  /// Waits for those of other threads to end, and stops each thread that would begin another. A process that
  /// exits with threads still running calls it before the compiler's static objects are destroyed.
  static void exclude_other_threads();
};

/// Holds a mutex in a critical section.
class CriticalLock : CriticalSection {
 public:
  explicit CriticalLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace lanewise::ir
