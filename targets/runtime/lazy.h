#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "ir/support/critical_section.h"
#include "ir/support/large_stack.h"

namespace lanewise::runtime {

/// A value that is made on first use, and then read without a lock. Making it may run the compiler.
template <class Value>
class Lazy {
 public:
  template <class Make>
  Value& get(std::mutex& mutex, const Make& make) {
    if (!ready_.load(std::memory_order_acquire)) [[unlikely]] {
      const ir::CriticalLock lock(mutex);
      if (!value_) value_.emplace(ir::with_large_stack(make));
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> ready_ = false;
  std::optional<Value> value_;
};

}  // namespace lanewise::runtime
