#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace lanewise::runtime {

/// A value that is made on first use, and then read without a lock.
template <class Value>
class Lazy {
 public:
  template <class Make>
  Value& get(std::mutex& mutex, const Make& make) {
    if (!ready_.load(std::memory_order_acquire)) [[unlikely]] {
      const std::lock_guard lock(mutex);
      if (!value_) value_.emplace(make());
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> ready_ = false;
  std::optional<Value> value_;
};

}  // namespace lanewise::runtime
